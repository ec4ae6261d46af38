package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

func scaleCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "scale NAME", Short: "Resize a running VM, and wait for the guest to confirm", Args: oneName,
		Example: "  bellows scale db --cpus 1.5 --memory 2Gi", SuggestFor: []string{"resize"},
	}
	flags := cmd.Flags()
	cpusText := flags.String("cpus", "", "cores, such as 2 or 0.25")
	memoryText := flags.String("memory", "", "memory, such as 2Gi")
	wait := flags.Bool("wait", true, "wait until the guest confirms")
	return returning(cmd, func(args []string) (*v1.VirtualMachine, error) {
		ctx, began := cmd.Context(), time.Now()
		vm, err := b.Get(ctx, args[0])
		if err != nil {
			return nil, err
		}
		if vm.AutoscalingSettings() != nil {
			return nil, fmt.Errorf("VM %q is autoscaled: change its bounds with `%s autoscale %[1]s`, or turn that off with --off",
				vm.Name, cmd.Root().DisplayName())
		}
		cpus, slots, err := parseScale(&vm.Spec.Guest, *cpusText, *memoryText)
		if err != nil {
			return nil, err
		}
		if own, g := vm.OwnSize(), &vm.Spec.Guest; !own.Equal(g.Size()) {
			// Changing either resource in the spec overrides the policy's size for both.
			cpus, slots = cmp.Or(cpus, own.CPUs), cmp.Or(slots, int32(own.Bytes()/g.Memory(1)))
			if cpus == g.CPUs.Use && slots == g.MemorySlots.Use {
				return nil, fmt.Errorf("VM %q already has that size in its spec, but policy %s overrides it: "+
					"change the VM's labels so that the policy no longer selects it",
					vm.Name, vm.Status.Policy.Name)
			}
		}
		before := vm
		vm, err = b.Apply(ctx, vm.Name, backend.SizeChange{CPUs: cpus, MemorySlots: slots})
		if err != nil {
			return nil, err
		}
		waits := *wait && !vm.Status.Phase.Ended() && !vm.Status.Asleep()
		if waits {
			vm, err = awaitSize(cmd, b, vm, cpus != 0, slots != 0)
			if errors.Is(err, errNotResized) {
				return nil, fmt.Errorf("%w; %s", err, scaleBack(cmd, b, before))
			} else if err != nil {
				return nil, err
			}
		}
		if vm.Status.Phase.Ended() {
			warnf(cmd, "VM %q is not running: it gets this size when it next starts", vm.Name)
		} else if vm.Status.Asleep() {
			warnf(cmd, "VM %q is suspended: it gets this size when it resumes", vm.Name)
		}
		if !waits || vm.Status.Asleep() {
			report(cmd, vm.Name, "asked for %s", format.Size(vm.Spec.Guest.Size()))
			return vm, nil
		}
		warnOfConditions(cmd, vm)
		report(cmd, vm.Name, "the guest has %s and %s (%s)",
			format.CPUs(vm.Status.CPUs), vm.Status.MemorySize, time.Since(began).Round(time.Millisecond))
		return vm, nil
	})
}

var errNotResized = errors.New("was not resized")

// scaleBack reverts an incomplete resize, and describes the result.
func scaleBack(cmd *cobra.Command, b backend.Backend, before *v1.VirtualMachine) string {
	g := &before.Spec.Guest
	previous := backend.SizeChange{CPUs: g.CPUs.Use, MemorySlots: g.MemorySlots.Use}
	vm, err := b.Apply(cmd.Context(), before.Name, previous)
	if err == nil {
		_, err = awaitSize(cmd, b, vm, true, true)
	}
	if err != nil {
		return fmt.Sprintf("reverting to %s also failed: %v", format.Size(g.Size()), err)
	}
	return "it is back at " + format.Size(g.Size())
}

// parseScale checks sizes against a VM's bounds. Its errors name the flags, not the spec's fields.
func parseScale(g *v1.Guest, cpusText, memoryText string) (cpus v1.CPU, slots int32, err error) {
	if cpusText == "" && memoryText == "" {
		return 0, 0, usageError("specify --cpus, --memory or both")
	}
	if cpusText != "" {
		cpus, err = v1.ParseCPU(cpusText)
		if err != nil {
			return 0, 0, usageError("--cpus: %v", err)
		}
		if cpus < g.CPUs.Min || cpus > g.CPUs.Max {
			return 0, 0, fmt.Errorf("--cpus %s is outside the VM's bounds, %s to %s", cpus, g.CPUs.Min, g.CPUs.Max)
		}
	}
	if memoryText == "" {
		return cpus, 0, nil
	}
	memory, err := parseBytes(memoryText)
	if err != nil {
		return 0, 0, usageError("--memory: %v", err)
	}
	step, least, most := g.Memory(1), g.Memory(g.MemorySlots.Min), g.Memory(g.MemorySlots.Max)
	if memory < least || memory > most {
		return 0, 0, fmt.Errorf("--memory %s is outside the VM's bounds, %s to %s%s",
			memoryText, least, most, unitHint(memoryText))
	}
	if memory%step != 0 {
		return 0, 0, fmt.Errorf("--memory %s is not a multiple of the VM's slot size, %s: try %s or %s",
			memoryText, step, memory.RoundDown(step), memory.RoundUp(step))
	}
	return cpus, int32(memory / step), nil
}

// capacityTimeout is how long a resize waits on a full node, where other VMs may be shrinking or migrating away.
const capacityTimeout = 30 * time.Second

// awaitSize waits until a VM has acted on the spec in requested, or is suspended. A failed resize is an error only for
// the resources that the user named.
func awaitSize(
	cmd *cobra.Command, b backend.Backend, requested *v1.VirtualMachine, cpus, memory bool,
) (*v1.VirtualMachine, error) {
	want := &requested.Spec.Guest
	notifyMigrating := sync.OnceFunc(func() { notify(cmd, requested.Name, "waiting for a migration to end") })
	ctx, giveUp := context.WithCancelCause(cmd.Context())
	defer giveUp(nil)
	deadline := sync.OnceValue(func() time.Time {
		notify(cmd, requested.Name, "waiting up to %s for free capacity on its node", capacityTimeout)
		return time.Now().Add(capacityTimeout)
	})
	stopTimer := func() bool { return false }
	defer func() { stopTimer() }()
	for vm, err := range watchVM(ctx, b, requested) {
		stopTimer()
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		failure, pending := condition(vm, v1.ConditionResizeFailed), condition(vm, v1.ConditionResizePending)
		switch g := &vm.Spec.Guest; {
		case vm.Status.Phase.Ended():
			return nil, notRunning(vm)
		case g.CPUs.Use != want.CPUs.Use || g.MemorySlots.Use != want.MemorySlots.Use:
			return nil, fmt.Errorf("the size of VM %q was changed again while waiting, to %s", vm.Name, format.Size(g.Size()))
		case vm.Status.Asleep():
			return vm, nil
		case pending != nil && pending.ObservedGeneration >= requested.Generation:
			refusal := fmt.Errorf("VM %q %w: %s (--wait=false keeps the request)", vm.Name, errNotResized, pending.Message)
			if pending.Reason != corev1.PodReasonDeferred {
				return nil, refusal
			}
			stopTimer = time.AfterFunc(time.Until(deadline()), func() { giveUp(refusal) }).Stop
		case vm.Status.ObservedGeneration < requested.Generation || !vm.Status.Phase.Live():
			if vm.Status.Phase == v1.PreMigrating || vm.Status.Phase == v1.Migrating {
				notifyMigrating()
			}
		case failure != nil && (cpus && vm.Status.CPUs != want.CPUs.Use ||
			memory && vm.Status.MemorySize.CmpInt64(int64(want.Memory(want.MemorySlots.Use))) != 0):
			return nil, fmt.Errorf("VM %q %w: %s", vm.Name, errNotResized, failure.Message+smallestSizeHint(vm))
		default:
			return vm, nil
		}
	}
	return nil, cmp.Or(context.Cause(ctx), errVMDeleted)
}

// smallestSizeHint suggests the size that an incomplete shrink could have reached.
func smallestSizeHint(vm *v1.VirtualMachine) string {
	g := &vm.Spec.Guest
	has := units.Bytes(vm.Status.MemorySize.Value())
	if has <= g.Memory(g.MemorySlots.Use) {
		return ""
	}
	return fmt.Sprintf(" (its smallest possible size now is %s)", has.RoundUp(g.Memory(1)))
}

// warnOfConditions prints the conditions that a healthy VM does not have.
func warnOfConditions(cmd *cobra.Command, vm *v1.VirtualMachine) {
	for _, c := range vm.Status.Conditions {
		if c.Type != v1.ConditionAvailable {
			warn(cmd, c.Message)
		}
	}
}
