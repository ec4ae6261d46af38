package resize

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func (r *Resizer) resizeMemory(parent context.Context, req Request) *runnerapi.Problem {
	want := req.Size.Memory
	if want == r.Current.OnlineMemory && r.verified.memory {
		return nil
	}
	ctx, progress, stop := withStallTimeout(parent)
	defer stop()
	inUse, err := r.plugMemory(ctx, req, progress)
	r.verified.memory = err == nil
	if err == nil || parent.Err() != nil {
		return nil
	}
	r.settle(parent)
	problem := &runnerapi.Problem{Reason: "MemoryNotResized", Message: err.Error()}
	if inUse {
		problem = &runnerapi.Problem{Reason: "MemoryInUse", Message: "the workload is using the rest"}
	}
	problem.Message = fmt.Sprintf("the guest has %s of memory and should have %s: %s",
		r.Current.OnlineMemory, want, problem.Message)
	return problem
}

// plugMemory returns when the guest has exactly the requested memory plugged and online. If it fails, inUse says
// whether that is because the guest could not spare more.
func (r *Resizer) plugMemory(ctx context.Context, req Request, progress func()) (inUse bool, err error) {
	want, target := req.Size.Memory, req.Size.Memory-r.Machine.Min.Memory
	distance := func() units.Bytes { return max(r.Current.PluggedMemory-want, want-r.Current.PluggedMemory) }
	if _, err := r.plugged(ctx); err != nil {
		return false, err
	}
	for nearest, requested := distance(), units.Bytes(-1); ; {
		pace := time.After(retryInterval)
		plugged := r.Current.PluggedMemory - r.Machine.Min.Memory
		var spare units.Bytes
		if target < plugged {
			reply, err := r.Agent.Call(ctx,
				guestapi.Request{Op: guestapi.OpNeeded, Size: &guestapi.Size{VCPUs: r.Current.OnlineVCPUs, HotplugMemory: target}})
			if err != nil {
				return inUse, err
			}
			spare = plugged - max(reply.Needed, 0)
		}
		goal := memoryGoal(plugged, target, spare, r.Machine.MemoryStep)
		inUse = goal == plugged && goal != target
		if err := r.QEMU.RequestMemory(ctx, goal); err != nil {
			return inUse, err
		}
		if goal != requested {
			requested, r.pluggedAt = goal, time.Now()
		}
		// The agent answers the moment that the memory is there, so QEMU need not be polled.
		if err := r.syncGuest(ctx, guestapi.Size{VCPUs: r.Current.OnlineVCPUs, HotplugMemory: goal}); err != nil {
			return inUse, err
		}
		if goal == target && r.Current.PluggedMemory == want && r.Current.OnlineMemory == want {
			return false, nil
		}
		if inUse && req.BestEffort {
			return true, errors.New("the guest refuses")
		}
		// Only a new best counts, so a guest cannot extend the timeout by oscillating.
		if distance() < nearest {
			nearest = distance()
			progress()
		}
		r.Report(r.Current)
		select {
		case <-pace:
		case <-ctx.Done():
			return inUse, context.Cause(ctx)
		}
	}
}

func (r *Resizer) plugged(ctx context.Context) (units.Bytes, error) {
	plugged, err := r.QEMU.PluggedMemory(ctx)
	if err == nil {
		r.Current.PluggedMemory = r.Machine.Min.Memory + plugged
		r.Current.OnlineMemory = min(r.Current.OnlineMemory, r.Current.PluggedMemory)
	}
	return plugged, err
}

// settle withdraws a request that the guest has not met, so that the reported size stays true.
func (r *Resizer) settle(parent context.Context) {
	ctx, cancel := context.WithTimeout(parent, settleTimeout)
	defer cancel()
	plugged, err := r.plugged(ctx)
	if err == nil && r.QEMU.RequestMemory(ctx, plugged) == nil {
		size := guestapi.Size{VCPUs: r.Current.OnlineVCPUs, HotplugMemory: plugged}
		_ = r.confirm(ctx, size, func() bool { return r.Current.OnlineMemory == r.Machine.Min.Memory+plugged })
	}
	ctx, cancel = context.WithTimeout(parent, settleTimeout)
	defer cancel()
	_, _ = r.plugged(ctx)
}
