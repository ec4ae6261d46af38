package resize

import (
	"context"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Steered is how an attempt of Steer ended.
type Steered struct {
	// Plugged is when QEMU last took a change.
	Plugged time.Time
	Failure *runnerapi.Problem
}

// Acknowledge takes a revision as acted on, for a VM that scales itself whatever that asks
// for. It gives up a size that To has failed to reach.
func (r *Resizer) Acknowledge(ctx context.Context, revision int64) {
	if revision == r.Now.Revision && r.Now.Failure == nil {
		return
	}
	if r.Now.Failure != nil {
		r.giveUp(ctx, r.Now.Requested)
	}
	r.Now.Revision, r.Now.Failure = revision, nil
	r.Report(r.Now)
}

// Astray reports whether Steer has anything to do.
func (r *Resizer) Astray(want runnerapi.Size) bool { return !r.attempted || want != r.Now.Requested }

// CanWait reports whether a migration may come first: nothing is half done, and no memory is lacking.
func (r *Resizer) CanWait(want runnerapi.Size) bool {
	return r.attempted && want.Memory <= r.Now.Requested.Memory
}

// Steer is To for a VM that scales itself. It touches only what has changed, and memory
// comes first, since a workload that waits for that is killed. What it cannot reach is no
// longer asked for: Now.Requested becomes the nearest size in the direction it came from.
// If ctx ends first, the attempt counts as not made.
func (r *Resizer) Steer(ctx context.Context, want runnerapi.Size) (s Steered) {
	was := r.Now.Requested
	r.Now.Resizing, r.Now.Requested = true, want
	r.steering, r.took = true, time.Time{}
	r.Report(r.Now)
	defer func() {
		r.steering = false
		r.Report(r.Now)
	}()

	steps := []func(context.Context) *runnerapi.Problem{r.resizeCPU, r.resizeMemory}
	if want.Memory > r.Now.OnlineMemory {
		steps[0], steps[1] = steps[1], steps[0]
	}
	if r.attempted && want.Memory == was.Memory {
		steps = []func(context.Context) *runnerapi.Problem{r.resizeCPU}
	}
	s.Failure, s.Plugged = r.run(ctx, steps), r.took
	r.attempted = ctx.Err() == nil
	if !r.attempted {
		return s
	}
	r.Now.Resizing = false
	if s.Failure != nil {
		r.giveUp(ctx, was)
	}
	return s
}

func (r *Resizer) giveUp(ctx context.Context, was runnerapi.Size) {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	want, step := &r.Now.Requested, r.Machine.MemoryStep
	if r.Now.PluggedMemory > want.Memory {
		want.Memory = r.Now.PluggedMemory.RoundUp(step)
	} else {
		want.Memory = r.Now.OnlineMemory.RoundDown(step)
	}
	// A vCPU that the guest keeps on is no reason to give it more than it had.
	if cpu := min(r.Now.CPU, max(was.CPU, want.CPU)); r.Now.CPU != want.CPU {
		want.CPU, r.Now.CPU = cpu, cpu
		if vcpus, err := r.QEMU.VCPUs(ctx); err == nil {
			r.enforce(vcpus)
		}
	}
}
