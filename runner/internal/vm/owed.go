package vm

import (
	"context"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// owedPatience is how long a driver that knows the VM to run, and seeks no room for it, has to give it its size back.
const owedPatience = time.Minute

// owe has the allocations of a VM of a fixed size wait for the memory that it has had before a
// sleep, and not be killed for the lack of it. A scaler sees to that itself.
func (r *Runner) owe(had runnerapi.Size) {
	if r.desired.Get().Autoscaling == nil {
		r.Observed.Update(func(o *runnerapi.Observed) { o.RestoreSize = o.RestoreSize.Max(had) })
		r.setCeiling(r.Observed.Get().RestoreSize.Memory)
	}
}

// oweOnArrival keeps the allocations of a VM that has moved to get its size back waiting until it has.
func (r *Runner) oweOnArrival(has runnerapi.Resources) {
	if size := r.desired.Get().Size; !has.Requested.Covers(size) {
		r.owe(size)
	}
}

// awaitsRoom reports whether the driver may yet find room for what the VM is owed.
func (d desire) awaitsRoom() bool { return d.unadmitted != nil || d.Sleep.AwaitingCapacity }

// wakeSize is for a VM that falls asleep, which it may do before it has its size back from the last time.
func (r *Runner) wakeSize(has runnerapi.Resources) runnerapi.Size {
	size := has.Requested.Max(runnerapi.Size{Memory: has.PluggedMemory})
	if r.desired.Get().awaitsRoom() {
		return size.Max(r.Observed.Get().RestoreSize)
	}
	return size
}

// settleOwed ends the wait when a VM that runs has its size, or will not get it.
func (r *Runner) settleOwed(running context.Context) {
	owed := r.Observed.Get().RestoreSize
	if owed == (runnerapi.Size{}) {
		return
	}
	ctx, cancel := context.WithCancel(running)
	defer cancel()
	go func() {
		defer cancel()
		for err := error(nil); err == nil && ctx.Err() == nil; {
			_, _ = r.desired.WaitFor(ctx, func(d desire) bool { return !d.awaitsRoom() })
			patient, stop := context.WithTimeout(ctx, owedPatience)
			_, err = r.desired.WaitFor(patient, desire.awaitsRoom)
			stop()
		}
	}()
	_, _ = r.Observed.WaitFor(ctx, func(o runnerapi.Observed) bool {
		has := o.Resources
		return has.OnlineMemory >= owed.Memory && has.Requested.Covers(owed) || has.Failure != nil || o.Scaling != nil
	})
	if running.Err() == nil {
		r.Observed.Update(func(o *runnerapi.Observed) { o.RestoreSize = runnerapi.Size{} })
		// The state that runs the VM then looks at the ceiling again.
		r.desired.Update(func(*desire) {})
	}
}
