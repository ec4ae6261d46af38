package vm

import (
	"context"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// owedPatience is how long a driver that knows the VM to run has to give it its memory back.
const owedPatience = time.Minute

// oweMemory has the allocations of a VM of a fixed size wait for the memory that it has had before a
// sleep, and not be killed for the lack of it. A scaler sees to that itself.
func (r *Runner) oweMemory(had units.Bytes) {
	if r.desired.Get().Autoscaling == nil && had > r.machine.Min.Memory {
		r.owed.Update(func(owed *units.Bytes) { *owed = max(*owed, had) })
		r.setCeiling(r.owed.Get())
	}
}

// settleOwedMemory ends that wait when a VM that runs has the memory, or will not get it.
func (r *Runner) settleOwedMemory(running context.Context) {
	owed := r.owed.Get()
	if owed == 0 {
		return
	}
	ctx, cancel := context.WithCancel(running)
	defer cancel()
	go func() {
		_, _ = r.desired.Await(ctx, func(d desire) bool { return d.unadmitted == nil })
		pause(ctx, owedPatience)
		cancel()
	}()
	_, _ = r.Observed.Await(ctx, func(o runnerapi.Observed) bool {
		has := o.Resources
		return has.OnlineMemory >= owed && has.Requested.Memory >= owed || has.Failure != nil || o.Scaling != nil
	})
	if running.Err() == nil {
		r.owed.Set(0)
		// The state that runs the VM then looks at the ceiling again.
		r.desired.Update(func(*desire) {})
	}
}
