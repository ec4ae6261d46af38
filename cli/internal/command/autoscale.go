package command

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func autoscaleCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "autoscale NAME", Short: "Turn autoscaling on or off, or change its bounds", Args: oneName,
		Example: "  bellows autoscale db --cpus 0.5:2 --memory 1Gi:4Gi\n  bellows autoscale db --off",
	}
	flags := cmd.Flags()
	cpus := flags.String("cpus", "", "CPU bounds in cores, as MIN:MAX")
	memory := flags.String("memory", "", "memory bounds, as MIN:MAX")
	off := flags.Bool("off", false, "turn autoscaling off and keep the current size")
	cmd.MarkFlagsMutuallyExclusive("off", "cpus")
	cmd.MarkFlagsMutuallyExclusive("off", "memory")
	return returning(cmd, func(args []string) (*v1.VirtualMachine, error) {
		vm, err := b.Get(cmd.Context(), args[0])
		if err != nil {
			return nil, err
		}
		change, err := parseBounds(&vm.Spec.Guest, *cpus, *memory)
		change.Off = *off
		if err == nil && !change.Off {
			err = checkScalable(vm)
		}
		if err != nil {
			return nil, err
		}
		vm, err = b.Apply(cmd.Context(), vm.Name, change)
		if err != nil {
			return nil, err
		}
		s := vm.AutoscalingSettings()
		if s == nil {
			report(cmd, vm.Name, "keeps %s", format.Size(vm.Spec.Guest.Size()))
			return vm, nil
		}
		report(cmd, vm.Name, "follows its load, with %s to %s and %s to %s",
			s.CPU.Min, format.CPUs(v1.CPU(s.CPU.Max)), s.Memory.Min, s.Memory.Max)
		if current := vm.Status.MemorySize; current != nil && current.CmpInt64(int64(s.Memory.Max)) > 0 {
			report(cmd, vm.Name, "has %s now, and releases only memory that its workload does not use", current)
		}
		return vm, nil
	})
}

// parseBounds checks autoscaling bounds against the VM's fixed bounds. A single value sets both ends.
func parseBounds(g *v1.Guest, cpus, memory string) (change backend.AutoscalingChange, err error) {
	if cpus == ":" || memory == ":" || strings.Count(cpus, ":") > 1 || strings.Count(memory, ":") > 1 {
		return change, usageError("expected bounds in the form MIN:MAX")
	}
	ends := func(text string) [2]string {
		lo, hi, both := strings.Cut(text, ":")
		if !both {
			hi = lo
		}
		return [2]string{lo, hi}
	}
	for i, bound := range []*backend.Bound{&change.Min, &change.Max} {
		cpu, memory := ends(cpus)[i], ends(memory)[i]
		if cpu == "" && memory == "" {
			continue
		}
		var slots int32
		bound.CPU, slots, err = parseScale(g, cpu, memory)
		if err != nil {
			return change, err
		}
		if slots > 0 {
			bound.Memory = new(v1.Quantity(g.Memory(slots)))
		}
	}
	return change, nil
}

// checkScalable fails for a VM whose fixed bounds allow only one size.
func checkScalable(vm *v1.VirtualMachine) error {
	if g := &vm.Spec.Guest; g.CPUs.Min == g.CPUs.Max && g.MemorySlots.Min == g.MemorySlots.Max {
		return fmt.Errorf("VM %q has only one size, %s: create it with a range, such as --cpus 0.25:2 --memory 512Mi:4Gi",
			cmp.Or(vm.Name, vm.GenerateName), format.Size(g.Size()))
	}
	return nil
}
