package vm

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// limitsRetry is how soon limits that could not be set are tried again, and throttleTimeout how long QEMU
// has for its part.
const limitsRetry, throttleTimeout = 5 * time.Second, 30 * time.Second

// limiter keeps the disks and the network to the desired limits. It works beside the states, so
// that a change does not wait for a resize or a migration.
type limiter struct {
	mu              sync.Mutex
	ingress, egress network.Shaper
	// qemu is the latest, which runs until life ends. life is nil before the first.
	qemu    *qemu.Process
	life    context.Context
	inForce runnerapi.IOLimits
	// failed means that the last attempt may have got halfway, so the next sets everything.
	failed bool
	// disksFreed is for the end of a shutdown.
	disksFreed bool
}

// followLimits sets the limits now that there is a network, and again whenever they change.
func (r *Runner) followLimits() {
	r.limiter.ingress, r.limiter.egress = r.net.Shapers()
	r.enforceLimits(func(*limiter) {})
	go func() {
		for {
			_, changed := r.desired.Subscribe()
			var again <-chan time.Time
			if !r.enforceLimits(func(*limiter) {}) {
				again = time.After(limitsRetry)
			}
			select {
			case <-changed:
			case <-again:
			}
		}
	}()
}

// limitNewQEMU comes before its guest uses a disk.
func (r *Runner) limitNewQEMU() {
	r.enforceLimits(func(l *limiter) { l.qemu, l.life, l.inForce.Disk = r.qemu, r.life, runnerapi.DiskLimits{} })
}

// freeDisks lets a guest write out what it holds, rather than be powered off with it.
func (r *Runner) freeDisks() { r.enforceLimits(func(l *limiter) { l.disksFreed = true }) }

// enforceLimits makes a change, and reports whether the limits are then in force.
func (r *Runner) enforceLimits(change func(*limiter)) bool {
	l := &r.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	change(l)
	asked := r.desired.Get().IOLimits
	err := errors.Join(
		l.throttle(asked.Disk),
		l.shape(l.ingress, &l.inForce.Network.Ingress, asked.Network.Ingress),
		l.shape(l.egress, &l.inForce.Network.Egress, asked.Network.Egress))
	l.failed = err != nil
	outcome := &runnerapi.IOLimitsStatus{Requested: asked, Applied: l.inForce}
	if err != nil {
		outcome.Failure = &runnerapi.Problem{Reason: "Refused", Message: clip(err.Error())}
	}
	if !reflect.DeepEqual(outcome, r.Observed.Get().IOLimits) {
		r.Observed.Update(func(o *runnerapi.Observed) { o.IOLimits = outcome })
		if err != nil {
			r.log.Warn("the limits are not enforced", zap.Error(err))
		}
	}
	return err == nil
}

// throttle succeeds while there is no QEMU, as the next is told before its guest runs.
func (l *limiter) throttle(want runnerapi.DiskLimits) error {
	if l.disksFreed {
		want = runnerapi.DiskLimits{}
	}
	if l.life != nil && (want != l.inForce.Disk || l.failed) {
		ctx, cancel := context.WithTimeout(l.life, throttleTimeout)
		defer cancel()
		err := l.qemu.ThrottleDisks(ctx, want)
		if err != nil && l.life.Err() == nil {
			return err
		}
	}
	l.inForce.Disk = want
	return nil
}

func (l *limiter) shape(s network.Shaper, inForce *units.Bytes, want units.Bytes) error {
	if want == *inForce && !l.failed {
		return nil
	}
	err := s.Limit(want)
	if err == nil {
		*inForce = want
	}
	return err
}
