package command

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func autoscaleCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "autoscale NAME", Short: "Have a VM follow its load, change the bounds of that, or stop it", Args: oneName,
		Example: "  bellows autoscale db --cpus 0.5:2 --memory 1Gi:4Gi\n  bellows autoscale db --off",
	}
	flags := cmd.Flags()
	cpus, memory := flags.String("cpus", "", "bounds of cores, as MIN:MAX"), flags.String("memory",
		"", "bounds of memory, as MIN:MAX")
	off := flags.Bool("off", false, "keep the present size from now on")
	cmd.MarkFlagsMutuallyExclusive("off", "cpus")
	cmd.MarkFlagsMutuallyExclusive("off", "memory")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		vm, err := b.Get(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		how, err := parseBounds(&vm.Spec.Guest, *cpus, *memory)
		how.Off = *off
		if err != nil {
			return err
		}
		if !*off {
			if err := hasRoomToScale(vm); err != nil {
				return err
			}
		}
		vm, err = b.Apply(cmd.Context(), vm.Name, how)
		if err != nil {
			return err
		}
		if g, s := &vm.Spec.Guest, vm.AutoscalingSettings(); s == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: keeps %s and %s\n",
				vm.Name, format.CPUs(g.CPUs.Use), g.Memory(g.MemorySlots.Use))
		} else {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: follows its load, with %s to %s and %s to %s\n",
				vm.Name, s.CPU.Min, format.CPUs(v1.CPU(s.CPU.Max)), s.Memory.Min, s.Memory.Max)
			if has := vm.Status.MemorySize; has != nil && has.CmpInt64(int64(s.Memory.Max)) > 0 {
				fmt.Fprintf(cmd.OutOrStdout(), "%s: has %s now, and gives up only what its workload does not use\n", vm.Name, has)
			}
		}
		return nil
	}
	return cmd
}

// parseBounds checks bounds against those that a VM was made with. One value is both bounds.
func parseBounds(g *v1.Guest, cpus, memory string) (how backend.AutoscalingChange, err error) {
	if cpus == "" && memory == "" {
		return how, nil
	}
	if cpus == ":" || memory == ":" || strings.Count(cpus, ":") > 1 || strings.Count(memory, ":") > 1 {
		return how, usageError("bounds have the form MIN:MAX")
	}
	ends := func(text string) [2]string {
		lo, hi, both := strings.Cut(text, ":")
		if !both {
			hi = lo
		}
		return [2]string{lo, hi}
	}
	for i, bound := range []*backend.Bound{&how.Min, &how.Max} {
		cpu, memory := ends(cpus)[i], ends(memory)[i]
		if cpu == "" && memory == "" {
			continue
		}
		var slots int32
		bound.CPU, slots, err = parseScale(g, cpu, memory)
		if err != nil {
			return how, err
		}
		if slots > 0 {
			bound.Memory = new(v1.Quantity(g.Memory(slots)))
		}
	}
	return how, nil
}

// autoscaleFromStart is run's --autoscale.
func autoscaleFromStart(vm *v1.VirtualMachine) error {
	if err := hasRoomToScale(vm); err != nil {
		return usageError("--autoscale: %v", err)
	}
	return backend.AutoscalingChange{}.Apply(vm)
}

func hasRoomToScale(vm *v1.VirtualMachine) error {
	if g := &vm.Spec.Guest; g.CPUs.Min == g.CPUs.Max && g.MemorySlots.Min == g.MemorySlots.Max {
		return fmt.Errorf("VM %q has only one size, %s and %s: make it with a range, "+
			"such as --cpus 0.25:2 --memory 512Mi:4Gi",
			vm.Name, format.CPUs(g.CPUs.Max), g.Memory(g.MemorySlots.Max))
	}
	return nil
}
