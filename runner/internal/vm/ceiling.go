package vm

import (
	"context"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// bootCeiling is the guest's until a scaler has spoken.
func bootCeiling(d runnerapi.Desired, m runnerapi.Machine) units.Bytes {
	if d.Autoscaling == nil {
		return 0
	}
	return hotplugged(d.Autoscaling.Memory.Max, m)
}

func hotplugged(memory units.Bytes, m runnerapi.Machine) units.Bytes {
	return max(min(memory, m.Max.Memory)-m.Min.Memory, 0)
}

// setCeiling has the guest's allocations wait while it has less than that much memory. It does not block.
func (r *Runner) setCeiling(memory units.Bytes) {
	ceiling := hotplugged(memory, r.Machine.Get())
	if was := r.ceiling.Get(); was == nil || *was != ceiling {
		r.ceiling.Set(&ceiling)
	}
}

// tellCeiling is the only one to speak to the agent of it, so that its last word is the newest.
func (r *Runner) tellCeiling(ctx context.Context) {
	for ceiling := range r.ceiling.Follow(ctx) {
		if ceiling != nil {
			// An agent that refuses makes no allocation wait.
			_, _ = r.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpCeiling, Ceiling: *ceiling})
		}
	}
}
