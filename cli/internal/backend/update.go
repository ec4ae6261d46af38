package backend

import (
	"context"
	"fmt"
	"slices"

	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// AwaitLimits waits until the limits in requested are enforced. A stopped VM gets them at its next boot. If
// they cannot be enforced, it restores the earlier ones.
func (o Operations) AwaitLimits(
	ctx context.Context, requested *v1.VirtualMachine, earlier *v1.IOLimits,
) (*v1.VirtualMachine, error) {
	if !requested.Status.Phase.Live() {
		return requested, nil
	}
	want := translate.RunnerLimits(requested.Spec.IOLimits)
	for vm, err := range WatchVM(ctx, o.Backend, requested) {
		if err != nil {
			return nil, err
		}
		switch failure := Condition(vm, v1.ConditionIOLimitsNotEnforced); {
		case vm.Generation < requested.Generation:
		case translate.RunnerLimits(vm.Spec.IOLimits) != want:
			return nil, fmt.Errorf("the limits of VM %q were changed again while waiting", vm.Name)
		case !vm.Status.Phase.Live(), translate.RunnerLimits(vm.Status.IOLimits) == want:
			return vm, nil
		case failure != nil && failure.ObservedGeneration >= requested.Generation:
			if _, err := o.Apply(ctx, vm.Name, IOLimitsTo(earlier)); err != nil {
				return nil, fmt.Errorf("the limits of VM %q are not enforced (%s), and cannot be reverted: %w",
					vm.Name, failure.Message, err)
			}
			return nil, fmt.Errorf("VM %q keeps its earlier limits: %s", vm.Name, failure.Message)
		}
	}
	return nil, ErrDeleted
}

// AwaitUpdate waits for the guest to have the limits and the size in a new spec.
func (o Operations) AwaitUpdate(ctx context.Context, before, requested *v1.VirtualMachine, changed []string) error {
	if slices.Contains(changed, "spec.ioLimits") {
		if _, err := o.AwaitLimits(ctx, requested, before.Spec.IOLimits); err != nil {
			return err
		}
	}
	has := func(field string) bool {
		return slices.Contains(changed, field) || slices.Contains(changed, "spec.autoscaling")
	}
	cpus, memory := has("spec.guest.cpus.use"), has("spec.guest.memorySlots.use")
	if !cpus && !memory || requested.Status.Phase.Ended() || requested.AutoscalingSettings() != nil {
		return nil
	}
	_, err := o.awaitSize(ctx, requested, cpus, memory)
	return err
}
