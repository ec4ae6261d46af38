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
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

func scaleCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "scale NAME", Short: "Resize a VM while it runs, and wait until the guest confirms", Args: oneName,
		Example: "  bellows scale db --cpus 1.5 --memory 2Gi",
	}
	flags := cmd.Flags()
	cpusText, memoryText := flags.String("cpus", "", "cores, such as 2 or 0.25"), flags.String("memory",
		"", "memory, such as 2Gi")
	wait := flags.Bool("wait", true, "wait until the guest confirms")
	cmd.MarkFlagsOneRequired("cpus", "memory")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, began := cmd.Context(), time.Now()
		vm, err := b.Get(ctx, args[0])
		if err != nil {
			return err
		}
		if vm.AutoscalingSettings() != nil {
			return fmt.Errorf("VM %q scales itself: change its bounds with `%s autoscale %[1]s`, or add --off to that first",
				vm.Name, cmd.Root().DisplayName())
		}
		cpus, slots, err := parseScale(&vm.Spec.Guest, *cpusText, *memoryText)
		if err != nil {
			return err
		}
		if own, g := vm.OwnSize(), &vm.Spec.Guest; !own.Equal(g.Size()) {
			// A change to the spec ends the policy's size as a whole.
			cpus, slots = cmp.Or(cpus, own.CPUs), cmp.Or(slots, int32(own.Bytes()/g.Memory(1)))
			if cpus == g.CPUs.Use && slots == g.MemorySlots.Use {
				return fmt.Errorf("VM %q has that size in its spec, and policy %s has replaced it: take the VM out of that policy",
					vm.Name, vm.Status.Policy.Name)
			}
		}
		before := vm
		vm, err = b.Apply(ctx, vm.Name, backend.SizeChange{CPUs: cpus, MemorySlots: slots})
		if err != nil {
			return err
		}
		waits := *wait && !vm.Status.Phase.Ended() && !vm.Status.Asleep()
		if waits {
			vm, err = awaitSize(cmd, b, vm, cpus != 0, slots != 0)
			if errors.Is(err, errNotResized) {
				return fmt.Errorf("%w; %s", err, scaleBack(cmd, b, before))
			} else if err != nil {
				return err
			}
		}
		if vm.Status.Phase.Ended() {
			warn(cmd, fmt.Sprintf("VM %q is not running: it gets this size when it next starts", vm.Name))
		}
		if g := &vm.Spec.Guest; !waits || vm.Status.Asleep() {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: asked for %s and %s\n",
				vm.Name, format.CPUs(g.CPUs.Use), g.Memory(g.MemorySlots.Use))
			return nil
		}
		warnOfConditions(cmd, vm)
		fmt.Fprintf(cmd.OutOrStdout(), "%s: the guest has %s and %s (%s)\n",
			vm.Name, format.CPUs(vm.Status.CPUs), vm.Status.MemorySize, time.Since(began).Round(time.Millisecond))
		return nil
	}
	return cmd
}

var errNotResized = errors.New("was not resized")

// scaleBack undoes a resize that fell short, and says how that went.
func scaleBack(cmd *cobra.Command, b backend.Backend, before *v1.VirtualMachine) string {
	g := &before.Spec.Guest
	previous := backend.SizeChange{CPUs: g.CPUs.Use, MemorySlots: g.MemorySlots.Use}
	vm, err := b.Apply(cmd.Context(), before.Name, previous)
	if err == nil {
		_, err = awaitSize(cmd, b, vm, true, true)
	}
	size := fmt.Sprintf("%s and %s", format.CPUs(g.CPUs.Use), g.Memory(g.MemorySlots.Use))
	if err != nil {
		return fmt.Sprintf("nor is it back at %s: %v", size, err)
	}
	return "it is back at " + size
}

// parseScale checks sizes against a VM's bounds, in the user's own terms.
func parseScale(g *v1.Guest, cpusText, memoryText string) (cpus v1.CPU, slots int32, err error) {
	if cpusText == "" && memoryText == "" {
		return 0, 0, usageError("--cpus and --memory are both empty")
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

// roomPatience is how long a resize waits on a full node, where other VMs may be giving way.
const roomPatience = 30 * time.Second

// awaitSize waits until a VM has acted on the spec that it has in asked, or sleeps. It fails
// only for a resource that the user named.
func awaitSize(cmd *cobra.Command, b backend.Backend, asked *v1.VirtualMachine, cpus, memory bool) (*v1.VirtualMachine, error) {
	want := &asked.Spec.Guest
	sayWhy := sync.OnceFunc(func() { fmt.Fprintf(cmd.ErrOrStderr(), "%s: waiting for a migration to end\n", asked.Name) })
	ctx, giveUp := context.WithCancelCause(cmd.Context())
	defer giveUp(nil)
	deadline := sync.OnceValue(func() time.Time {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s: waiting up to %s for room on its node\n", asked.Name, roomPatience)
		return time.Now().Add(roomPatience)
	})
	stopTimer := func() bool { return false }
	defer func() { stopTimer() }()
	for vm, err := range b.Watch(ctx, asked.Name) {
		stopTimer()
		if err == nil {
			err = backend.CheckSame(asked.UID, vm)
		}
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		failure := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionResizeFailed)
		noRoom := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionResizePending)
		switch g := &vm.Spec.Guest; {
		case vm.Status.Phase.Ended():
			return nil, notRunning(vm)
		case g.CPUs.Use != want.CPUs.Use || g.MemorySlots.Use != want.MemorySlots.Use:
			return nil, fmt.Errorf("VM %q has since been asked for %s and %s",
				vm.Name, format.CPUs(g.CPUs.Use), g.Memory(g.MemorySlots.Use))
		case vm.Status.Asleep():
			return vm, nil
		case noRoom != nil && noRoom.ObservedGeneration >= asked.Generation:
			refusal := fmt.Errorf("VM %q %w: %s (--wait=false leaves the request standing)",
				vm.Name, errNotResized, noRoom.Message)
			if noRoom.Reason != corev1.PodReasonDeferred {
				return nil, refusal
			}
			stopTimer = time.AfterFunc(time.Until(deadline()), func() { giveUp(refusal) }).Stop
		case vm.Status.ObservedGeneration < asked.Generation || !vm.Status.Phase.Live():
			if vm.Status.Phase == v1.PreMigrating || vm.Status.Phase == v1.Migrating {
				sayWhy()
			}
		case failure != nil && (cpus && vm.Status.CPUs != want.CPUs.Use ||
			memory && vm.Status.MemorySize.CmpInt64(int64(want.Memory(want.MemorySlots.Use))) != 0):
			return nil, fmt.Errorf("VM %q %w: %s", vm.Name, errNotResized, failure.Message+reachable(vm))
		default:
			return vm, nil
		}
	}
	return nil, cmp.Or(context.Cause(ctx), errors.New("the VM has gone"))
}

// reachable names the size that a shrink which stopped short would have reached.
func reachable(vm *v1.VirtualMachine) string {
	g := &vm.Spec.Guest
	has := units.Bytes(vm.Status.MemorySize.Value())
	if has <= g.Memory(g.MemorySlots.Use) {
		return ""
	}
	return fmt.Sprintf(" (the least that it can have now is %s)", has.RoundUp(g.Memory(1)))
}

// warnOfConditions prints the conditions that a healthy VM does not have.
func warnOfConditions(cmd *cobra.Command, vm *v1.VirtualMachine) {
	for _, c := range vm.Status.Conditions {
		if c.Type != v1.ConditionAvailable {
			warn(cmd, c.Message)
		}
	}
}
