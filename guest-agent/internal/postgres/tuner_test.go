package postgres

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// rig is a tuner whose attempts take a second.
type rig struct {
	Tuner
	t        *testing.T
	order    uint64
	mu       sync.Mutex
	failure  error
	attempts []units.Bytes
}

func withRig(t *testing.T, failure error, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, failure: failure}
		r.apply = func(c guestapi.Caches) (string, error) {
			select {
			case <-time.After(time.Second):
			case <-t.Context().Done():
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			r.attempts = append(r.attempts, c.Memory)
			if r.failure != nil {
				return "", r.failure
			}
			return c.Memory.String(), nil
		}
		go r.Run(t.Context())
		test(r)
	})
}

func (r *rig) ask(memory units.Bytes, wait time.Duration, want string, after time.Duration) {
	r.t.Helper()
	start := time.Now()
	r.order++
	if got := r.Set(r.t.Context(), r.order, &guestapi.Caches{Memory: memory}, wait); got != want ||
		time.Since(start) != after {
		r.t.Errorf("%s: got %q after %s, want %q after %s", memory, got, time.Since(start), want, after)
	}
	synctest.Wait()
}

// pass lets time pass with attempts that end so, and returns all since the last call.
func (r *rig) pass(d time.Duration, failure error) (attempts []units.Bytes) {
	r.mu.Lock()
	r.failure = failure
	r.mu.Unlock()
	time.Sleep(d)
	r.mu.Lock()
	defer r.mu.Unlock()
	attempts, r.attempts = r.attempts, nil
	return attempts
}

func TestNewestCachesWin(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		r.ask(1, 0, "", 0)
		r.ask(2, 0, "", 0)
		r.ask(3, 0, "", 0)
		r.ask(3, time.Minute, "3", 2*time.Second)
		r.ask(3, time.Minute, "3", 0)
		r.Set(r.t.Context(), 1, &guestapi.Caches{Memory: 9}, 0)
		if got := r.pass(time.Hour, nil); !slices.Equal(got, []units.Bytes{1, 3}) {
			r.t.Errorf("attempts: %v", got)
		}
	})
}

func TestServerThatIsDownIsRetriedUntilToldToStop(t *testing.T) {
	starting := errors.New("starting up")
	withRig(t, starting, func(r *rig) {
		r.ask(1, 2*time.Second, "Postgres is not tuned for 1 yet: starting up", 2*time.Second)
		r.pass(slowestRetry, nil)
		r.ask(1, 0, "1", 0)
		r.pass(0, starting)
		r.ask(2, 0, "1", 0)
		r.Set(r.t.Context(), r.order, nil, time.Minute)
		if got := r.pass(time.Hour, starting); len(got) != 1 {
			r.t.Errorf("attempts: %v", got)
		}
	})
}

func TestNothingWaitsForAServerThatIsAbsentOrRefuses(t *testing.T) {
	for _, c := range []struct {
		failure     error
		description string
		hourly      int
	}{
		{errNoServer, "", 125},
		{errRefused, "Postgres is not tuned for 1 yet: " + errRefused.Error(), 10},
	} {
		withRig(t, c.failure, func(r *rig) {
			r.ask(1, time.Minute, c.description, time.Second)
			if got := len(r.pass(time.Hour, c.failure)); got > c.hourly {
				r.t.Errorf("%v: %d attempts in an hour", c.failure, got)
			}
		})
	}
}
