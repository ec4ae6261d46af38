package resize

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/internal/cpulimit"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

func (r *Resizer) resizeCPU(parent context.Context) *runnerapi.Problem {
	want := r.Current.Requested.CPU
	if want == r.Current.CPU && r.verified.cpu {
		return nil
	}
	ctx, progress, stop := withStallTimeout(parent)
	defer stop()
	err := r.setVCPUs(ctx, want.VCPUs(), progress)
	r.verified.cpu = err == nil
	r.Current.CPU = usableCPU(want, r.Current.OnlineVCPUs)
	r.Report(r.Current)
	if err != nil {
		return &runnerapi.Problem{
			Reason: "CPUNotResized",
			Message: fmt.Sprintf("the guest has %d vCPUs online and should have %d: %v",
				r.Current.OnlineVCPUs, want.VCPUs(), err),
		}
	}
	return nil
}

func (r *Resizer) setVCPUs(ctx context.Context, want int, progress func()) error {
	vcpus, err := r.plug(ctx, want)
	if err != nil {
		return err
	}
	progress()
	// The quota does not wait for the guest, which may refuse to turn a vCPU off.
	r.enforce(vcpus)
	r.pluggedAt = time.Now()
	online := r.Current.OnlineVCPUs
	size := guestapi.Size{VCPUs: want, HotplugMemory: r.Current.OnlineMemory - r.Machine.Min.Memory}
	err = r.confirm(ctx, size, func() bool {
		if now := r.Current.OnlineVCPUs; max(now-want, want-now) < max(online-want, want-online) {
			online = now
			progress()
		}
		return r.Current.OnlineVCPUs == want
	})
	if err != nil || !r.CanUnplugCPUs {
		return err
	}
	return r.unplug(ctx, vcpus[want:], progress)
}

// plug ensures that the first want vCPUs are plugged, and returns all that are.
func (r *Resizer) plug(ctx context.Context, want int) ([]qemu.VCPU, error) {
	for core := 0; ; {
		vcpus, err := r.QEMU.SettledVCPUs(ctx)
		if err != nil {
			return nil, err
		}
		r.Current.PluggedVCPUs = len(vcpus)
		for core < len(vcpus) && vcpus[core].Place.Core == core {
			core++
		}
		if core >= want {
			return vcpus, nil
		}
		if err := r.QEMU.PlugCPU(ctx, core); err != nil {
			return nil, err
		}
	}
}

func (r *Resizer) unplug(ctx context.Context, surplus []qemu.VCPU, progress func()) error {
	for _, vcpu := range slices.Backward(surplus) {
		var left []qemu.VCPU
		progress()
		err := r.QEMU.UnplugCPU(ctx, vcpu.Place.Core)
		if err == nil {
			left, err = r.QEMU.SettledVCPUs(ctx)
		}
		if err == nil && slices.Contains(left, vcpu) {
			err = errors.New("the guest has not ejected it")
		}
		if err != nil {
			return fmt.Errorf("vCPU %d is off but still plugged: %w", vcpu.Place.Core, err)
		}
		r.Current.PluggedVCPUs = len(left)
		// Fewer threads may need no quota, and one that they can just reach would stall them.
		r.enforce(left)
	}
	return nil
}

// enforce limits the vCPUs to the requested CPU, or records why it cannot. That includes offline vCPUs, since root in
// the guest can bring any plugged vCPU online.
func (r *Resizer) enforce(vcpus []qemu.VCPU) {
	if r.Machine.CPULimitedOutside {
		return
	}
	want := r.Current.Requested.CPU
	quota := want.Burst(r.Machine.CPUBurst)
	var err error
	if r.limit == nil && cpulimit.Needed(len(vcpus), quota) {
		r.limit, err = cpulimit.New(r.Dir, r.QEMU.PID())
	}
	if r.limit != nil {
		var threads []int
		for _, vcpu := range vcpus {
			threads = append(threads, vcpu.Thread)
		}
		err = r.limit.Set(threads, quota)
	}
	r.Current.Unenforced = nil
	if err != nil && !want.Whole() {
		r.Current.Unenforced = &runnerapi.Problem{
			Reason:  "NoCgroup",
			Message: fmt.Sprintf("the guest can use its vCPUs fully, and is not limited to %s: %v", want, err),
		}
	}
}
