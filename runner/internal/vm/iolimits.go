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
)

const limitsRetry, throttleTimeout = 5 * time.Second, 30 * time.Second

// ioLimiter applies the desired disk and network limits. It runs beside the states, so that a change does not
// wait for a resize or a migration.
type ioLimiter struct {
	desired         *desiredValue
	observed        *observedValue
	log             *zap.Logger
	ingress, egress network.Shaper

	mu sync.Mutex
	// qemu is the newest, or nil before the first. It runs until qemuCtx ends.
	qemu    process
	qemuCtx context.Context
	applied runnerapi.IOLimits
	// reported is the outcome of the last attempt. After a failure, which may have been partial, the next
	// attempt sets every limit.
	reported *runnerapi.IOLimitsStatus
	// disksUnlimited overrides the desired disk limits.
	disksUnlimited bool
}

// start applies the limits now, and then whenever they change until ctx ends.
func (l *ioLimiter) start(ctx context.Context, net guestNetwork, d *desiredValue, o *observedValue, log *zap.Logger) {
	l.desired, l.observed, l.log = d, o, log
	l.ingress, l.egress = net.Shapers()
	l.apply(func() {})
	go func() {
		for ctx.Err() == nil {
			_, changed := d.Subscribe()
			var retry <-chan time.Time
			if !l.apply(func() {}) {
				retry = time.After(limitsRetry)
			}
			select {
			case <-changed:
			case <-retry:
			case <-ctx.Done():
			}
		}
	}()
}

// attach limits a new QEMU, before its guest uses a disk.
func (l *ioLimiter) attach(ctx context.Context, p process) {
	l.apply(func() { l.qemu, l.qemuCtx, l.applied.Disk = p, ctx, runnerapi.DiskLimits{} })
}

// liftDiskLimits lets a guest at the end of its shutdown flush its data before it is powered off.
func (l *ioLimiter) liftDiskLimits() { l.apply(func() { l.disksUnlimited = true }) }

// apply makes a change under the lock, and reports whether the limits are then in force.
func (l *ioLimiter) apply(change func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	want, force := l.desired.Get().IOLimits, l.reported != nil && l.reported.Failure != nil
	err := errors.Join(
		l.throttle(want.Disk, force),
		shape(l.ingress, &l.applied.Network.Ingress, want.Network.Ingress, force),
		shape(l.egress, &l.applied.Network.Egress, want.Network.Egress, force))
	status := &runnerapi.IOLimitsStatus{Requested: want, Applied: l.applied}
	if err != nil {
		status.Failure = &runnerapi.Problem{Reason: runnerapi.ReasonIOLimitsRefused, Message: clip(err.Error())}
	}
	if !reflect.DeepEqual(status, l.reported) {
		l.reported = status
		l.observed.Update(func(o *runnerapi.Observed) { o.IOLimits = status })
		if err != nil {
			l.log.Warn("cannot apply the I/O limits", zap.Error(err))
		}
	}
	return err == nil
}

// throttle succeeds while there is no QEMU, since attach limits the next one.
func (l *ioLimiter) throttle(want runnerapi.DiskLimits, force bool) error {
	if l.disksUnlimited {
		want = runnerapi.DiskLimits{}
	}
	if l.qemu != nil && (want != l.applied.Disk || force) {
		ctx, cancel := context.WithTimeout(l.qemuCtx, throttleTimeout)
		defer cancel()
		if err := l.qemu.ThrottleDisks(ctx, want); err != nil && l.qemuCtx.Err() == nil {
			return err
		}
	}
	l.applied.Disk = want
	return nil
}

func shape(s network.Shaper, applied *units.Bytes, want units.Bytes, force bool) error {
	if want == *applied && !force {
		return nil
	}
	err := s.Limit(want)
	if err == nil {
		*applied = want
	}
	return err
}
