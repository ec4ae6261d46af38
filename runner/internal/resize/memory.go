package resize

import (
	"context"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// pollInterval is how often QEMU is asked while memory is moving.
const pollInterval = 2 * time.Millisecond

func (r *Resizer) resizeMemory(parent context.Context) *runnerapi.Problem {
	want := r.Now.Requested.Memory
	if want == r.Now.OnlineMemory && r.verified.memory {
		return nil
	}
	ctx, progress, stop := withPatience(parent)
	defer stop()
	target := want - r.Machine.Min.Memory
	inUse, err := r.plugMemory(ctx, target, progress)
	if err == nil {
		err = r.confirmMemory(ctx, target)
	}
	if r.verified.memory = err == nil; err == nil || parent.Err() != nil {
		return nil
	}
	r.settle(parent)
	problem := &runnerapi.Problem{Reason: "MemoryNotResized", Message: err.Error()}
	if inUse {
		problem = &runnerapi.Problem{Reason: "MemoryInUse", Message: fmt.Sprintf("the workload is using the rest (%v)", err)}
	}
	problem.Message = fmt.Sprintf("the guest has %s of memory and should have %s: %s", r.Now.OnlineMemory, want, problem.Message)
	return problem
}

// plugMemory returns when the guest holds target, beyond its boot memory. If it fails, inUse
// says whether that is because the guest could not spare more.
func (r *Resizer) plugMemory(ctx context.Context, target units.Bytes, progress func()) (inUse bool, err error) {
	plugged, err := r.plugged(ctx)
	for nearest := max(plugged-target, target-plugged); err == nil; {
		var spare units.Bytes
		if target < plugged {
			reply, err := r.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpNeeded})
			if err != nil {
				return inUse, err
			}
			spare = plugged - max(reply.Needed, 0)
		}
		goal := memoryGoal(plugged, target, spare, r.Machine.MemoryStep)
		inUse = goal == plugged
		if err := r.QEMU.RequestMemory(ctx, goal); err != nil {
			return inUse, err
		}
		moved := time.Now()
		interval := pollInterval
		if inUse {
			interval = retryInterval
		}
		err = r.QEMU.Await(ctx, interval, func() (bool, error) {
			if plugged, err = r.plugged(ctx); err != nil {
				return false, err
			}
			// Only a new best counts, so a guest cannot stall the deadline by going to and fro.
			if distance := max(plugged-target, target-plugged); distance < nearest {
				nearest, moved = distance, time.Now()
				progress()
			}
			return plugged == target || time.Since(moved) >= retryInterval, nil
		})
		if err == nil && plugged == target && goal == target {
			return false, nil
		}
		r.Report(r.Now)
	}
	return inUse, err
}

func (r *Resizer) plugged(ctx context.Context) (units.Bytes, error) {
	plugged, err := r.QEMU.PluggedMemory(ctx)
	if err == nil {
		r.Now.PluggedMemory = r.Machine.Min.Memory + plugged
		r.Now.OnlineMemory = min(r.Now.OnlineMemory, r.Now.PluggedMemory)
	}
	return plugged, err
}

func (r *Resizer) confirmMemory(ctx context.Context, target units.Bytes) error {
	size := guestapi.Size{VCPUs: r.Now.OnlineVCPUs, HotplugMemory: target}
	return r.confirm(ctx, size, func() bool { return r.Now.OnlineMemory == r.Machine.Min.Memory+target })
}

// settle withdraws a request that the guest has not met, so that the size that is reported
// stays true.
func (r *Resizer) settle(parent context.Context) {
	ctx, cancel := context.WithTimeout(parent, settleTimeout)
	defer cancel()
	plugged, err := r.plugged(ctx)
	if err == nil && r.QEMU.RequestMemory(ctx, plugged) == nil {
		_ = r.confirmMemory(ctx, plugged)
	}
	_, _ = r.plugged(parent)
}
