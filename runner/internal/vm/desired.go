package vm

import (
	"context"
	"errors"
	"time"

	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/resize"
)

var errStopped = errors.New("the VM is being stopped")

// desired is the runner's input.
type desired struct {
	runnerapi.Desired
	// received is false until the driver has sent a desired state.
	received bool
	// reservation, unless nil, caps Size and Grant.
	reservation *reservation
}

// reservation is all the capacity that a VM can count on when it resumes before its driver has approved that.
type reservation struct {
	// suspend is the number of the suspend that the driver must approve a resume from.
	suspend int64
	size    runnerapi.Size
}

func validate(d runnerapi.Desired) error {
	m, s := d.Machine, d.Autoscaling
	if m.MemoryStep <= 0 || m.Min.Memory <= 0 || m.Min.CPU <= 0 || !m.Max.Covers(m.Min) {
		return errors.New("the machine's minimum and maximum sizes are missing or out of order")
	}
	if s == nil {
		return nil
	}
	if err := s.Check(); err != nil {
		return err
	}
	low, high := runnerapi.Size{CPU: s.CPU.Min, Memory: s.Memory.Min}, runnerapi.Size{CPU: s.CPU.Max, Memory: s.Memory.Max}
	if resize.Clamp(low, m) != low || resize.Clamp(high, m) != high || s.Memory.Step%m.MemoryStep != 0 {
		return errors.New("the autoscaling bounds are not sizes that the machine can have")
	}
	return nil
}

// applyReservation caps the desired size until the driver approves the resume. Until then the rest of that
// capacity may belong to another VM.
func (d *desired) applyReservation() {
	if d.reservation == nil || !d.Sleep.NeedsApproval || d.Sleep.ApprovedSuspend >= d.reservation.suspend {
		d.reservation = nil
		return
	}
	d.Size, d.Grant = d.Size.Min(d.reservation.size), &runnerapi.Grant{}
}

// awaitsCapacity reports whether the driver may still find capacity for the VM's size from before a suspend.
func (d desired) awaitsCapacity() bool { return d.reservation != nil || d.Sleep.AwaitingCapacity }

// newMigration returns the requested migration, unless that is the last one attempted.
func (d desired) newMigration(last string) *runnerapi.Outgoing {
	if d.Outgoing == nil || d.Outgoing.ID == last {
		return nil
	}
	return d.Outgoing
}

// newSnapshot is the same for a snapshot.
func (d desired) newSnapshot(last string) bool { return d.Snapshot != nil && d.Snapshot.ID != last }

type desiredValue struct{ watch.Value[desired] }

// until returns a context that also ends when the VM is stopped, or when interrupt, if not nil, returns an
// error for a desired state.
func (v *desiredValue) until(parent context.Context, interrupt func(desired) error) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	check := func(d desired) bool {
		if d.Stop {
			cancel(errStopped)
		} else if interrupt != nil {
			if err := interrupt(d); err != nil {
				cancel(err)
			}
		}
		return ctx.Err() != nil
	}
	if !check(v.Get()) {
		go v.WaitFor(ctx, check) //nolint:errcheck // It ends with ctx.
	}
	return ctx, func() { cancel(nil) }
}

// untilStopOverdue returns a context for a rollback, which a stop must not interrupt unless QEMU hangs.
func (v *desiredValue) untilStopOverdue(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	v.AfterFunc(ctx, func(d desired) bool { return d.Stop }, func() {
		if backoff.Sleep(ctx, shutdownMargin) {
			cancel(errors.New("QEMU does not respond"))
		}
	})
	return ctx, func() { cancel(nil) }
}

// whileWorkloadRuns is desiredValue.until, and also ends when the workload does.
func (r *Runner) whileWorkloadRuns(parent context.Context, interrupt func(desired) error) (context.Context, func()) {
	alive, cancel := context.WithCancelCause(parent)
	ended := runnerapi.Problemf(runnerapi.ReasonWorkloadEnded, "the workload has ended")
	r.Agent.State().AfterFunc(alive, func(s guestapi.State) bool { return s.Done }, func() { cancel(ended) })
	ctx, _ := r.desired.until(alive, interrupt)
	return ctx, func() { cancel(nil) }
}

// alarm returns a channel that receives at t, or never if t is zero.
func alarm(t time.Time) <-chan time.Time {
	if t.IsZero() {
		return nil
	}
	return time.After(time.Until(t))
}
