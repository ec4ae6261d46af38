package repository

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"
)

const (
	renewInterval = 5 * time.Minute
	// leaseTime is how long others respect a lease that is not renewed. Its holder relies on it for half as long.
	leaseTime = time.Hour
	// closeTimeout bounds the cleaning up that a Close does. What remains is done once a lease has expired.
	closeTimeout = 10 * time.Second
)

var errLeaseLost = errors.New("the backup lost touch with the repository for so long that its data may be gone")

// claim is what a lease protects: the objects of an upload, and those that an index lists. It is the name of an empty
// object.
type claim struct {
	series       series
	holder, uses upload
}

func (c claim) key() string {
	return leasesDir + string(c.series) + "." + string(c.holder) + "." + string(c.uses)
}

func parseClaim(name string) (claim, bool) {
	fields := strings.Split(name, ".")
	if len(fields) != 3 || fields[0] == "" {
		return claim{}, false
	}
	return claim{series(fields[0]), upload(fields[1]), upload(fields[2])}, true
}

// lease keeps a claim alive.
type lease struct {
	claim
	repo *repo
	// stop ends the renewals, and waits for one that is under way.
	stop func()

	mu      sync.Mutex
	renewed time.Time
}

func (r *repo) acquire(ctx context.Context, c claim) (*lease, error) {
	l := &lease{claim: c, repo: r, renewed: time.Now()}
	if err := r.put(ctx, c.key(), nil); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(renewInterval):
				l.renew(ctx)
			}
		}
	})
	l.stop = func() {
		cancel()
		renewing.Wait()
	}
	return l, nil
}

func (l *lease) renew(ctx context.Context) {
	start := time.Now()
	if l.repo.put(ctx, l.key(), nil) == nil && l.check() == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.renewed = start
	}
}

// check fails if the lease may ever have expired.
func (l *lease) check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The monotonic clock stands still while the host is suspended.
	if max(time.Since(l.renewed), time.Since(l.renewed.Round(0))) > leaseTime/2 {
		return errLeaseLost
	}
	return nil
}

func (l *lease) release(ctx context.Context) error {
	l.stop()
	return l.repo.remove(ctx, l.key())
}

// leases returns the claims that are alive and those that have expired, and the time before which they did. No
// client's clock is involved: the present is when own was last renewed.
func (r *repo) leases(ctx context.Context, own claim) (alive, expired []claim, cutoff time.Time, err error) {
	objects, err := r.list(ctx, leasesDir)
	for _, o := range objects {
		if leasesDir+o.name == own.key() {
			cutoff = o.modified.Add(-leaseTime)
		}
	}
	for _, o := range objects {
		if c, valid := parseClaim(o.name); valid && o.modified.Before(cutoff) {
			expired = append(expired, c)
		} else if valid {
			alive = append(alive, c)
		}
	}
	return alive, expired, cutoff, err
}
