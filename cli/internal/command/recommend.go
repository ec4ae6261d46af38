package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// advice compares a VM's current sizes with the recommended ones.
type advice struct {
	Name        string               `json:"name"`
	Present     sizeRange            `json:"present"`
	Recommended *v1.RecommendedSizes `json:"recommended"`
	Saving      saving               `json:"saving"`

	vm *v1.VirtualMachine
}

// sizeRange has Min and Max only for an autoscaled VM.
type sizeRange struct {
	Min   *v1.Size `json:"min,omitempty"`
	Start v1.Size  `json:"start"`
	Max   *v1.Size `json:"max,omitempty"`
}

// saving is the reduction in an idle VM's size. It is negative if the VM needs more.
type saving struct {
	CPU    units.MilliCPU `json:"milliCPU"`
	Memory units.Bytes    `json:"memoryBytes"`
}

func recommendCommand(b ClusterBackend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "recommend [NAME...]", Short: "Compare the sizes of VMs with recommendations based on their usage",
		Example: "  bellows recommend\n  bellows recommend db --patch >db-size.yaml",
	}
	output := outputFlag(cmd)
	patch := cmd.Flags().Bool("patch", false, "print a merge patch for each VM, for Kustomize or kubectl patch")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		all, lacking, err := gatherAdvice(cmd.Context(), b, names)
		if err != nil {
			return err
		}
		switch out := cmd.OutOrStdout(); {
		case *patch:
			for _, a := range all {
				if a.Recommended.Confidence == v1.ConfidenceLow {
					warnf(cmd, "the confidence for VM %q is Low: its history is too short to include its peaks", a.vm.Name)
				}
			}
			err = printPatches(out, cmp.Or(*output, asYAML), all)
		case *output != "":
			err = output.print(out, map[string][]advice{"items": all})
		case len(all) > 0:
			err = printAdvice(out, all)
		}
		if len(names) > 0 {
			return errors.Join(append(lacking, err)...)
		}
		for _, why := range lacking {
			warn(cmd, why.Error())
		}
		return err
	}
	return cmd
}

// gatherAdvice returns advice for the named VMs, or without names for all that a policy selects. lacking has the reason
// for each VM that has none.
func gatherAdvice(ctx context.Context, b ClusterBackend, names []string) (all []advice, lacking []error, err error) {
	vms, err := namedOrSelected(ctx, b, names)
	if err != nil {
		return nil, nil, err
	}
	if len(vms) == 0 {
		lacking = append(lacking, errors.New("no ScalingPolicy selects a VM in this namespace: "+createPolicyHint))
	}
	stored, err := b.Recommendations(ctx)
	recommended := map[string]*v1.RecommendedSizes{}
	for _, r := range stored {
		recommended[r.Name] = r.Recommended
	}
	all = []advice{}
	for _, vm := range vms {
		if r := recommended[vm.Name]; r != nil && vm.Status.Policy != nil {
			all = append(all, advise(vm, r))
		} else {
			lacking = append(lacking, noAdviceError(vm))
		}
	}
	return all, lacking, err
}

func namedOrSelected(ctx context.Context, b backend.Backend, names []string) (vms []*v1.VirtualMachine, err error) {
	for _, name := range names {
		vm, err := b.Get(ctx, name)
		if err != nil {
			return nil, err
		}
		vms = append(vms, vm)
	}
	if len(names) > 0 {
		return vms, nil
	}
	listed, err := b.List(ctx, backend.Filter{})
	for i := range listed {
		if listed[i].Status.Policy != nil {
			vms = append(vms, &listed[i])
		}
	}
	return vms, err
}

const createPolicyHint = "create one in mode Recommend, which changes nothing, " +
	"with a selector that matches the VM's labels"

func noAdviceError(vm *v1.VirtualMachine) error {
	switch p := vm.Status.Policy; {
	case p == nil:
		return fmt.Errorf("no ScalingPolicy selects VM %q: %s", vm.Name, createPolicyHint)
	case p.Mode == v1.ModeObserve:
		return fmt.Errorf("VM %q is only observed: set the mode of ScalingPolicy %q to Recommend", vm.Name, p.Name)
	default:
		return fmt.Errorf("VM %q has no recommendation yet: the first comes within a minute of running", vm.Name)
	}
}

func advise(vm *v1.VirtualMachine, r *v1.RecommendedSizes) advice {
	a := advice{Name: vm.Name, Present: sizeRange{Start: vm.OwnSize()}, Recommended: r, vm: vm}
	from, to := a.Present.Start, r.Start
	if s := vm.AutoscalingSettings(); s != nil {
		a.Present.Min = &v1.Size{CPUs: v1.CPU(s.CPU.Min), Memory: v1.Quantity(s.Memory.Min)}
		a.Present.Max = &v1.Size{CPUs: v1.CPU(s.CPU.Max), Memory: v1.Quantity(s.Memory.Max)}
		from, to = *a.Present.Min, r.Min
	}
	a.Saving = saving{CPU: (from.CPUs - to.CPUs).Milli(), Memory: from.Bytes() - to.Bytes()}
	return a
}

func printAdvice(out io.Writer, all []advice) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "NAME\tCPUS\tRECOMMENDED\tMEMORY\tRECOMMENDED\tSAVING\tCONFIDENCE")
	cpus := func(s v1.Size) string { return s.CPUs.String() }
	memory := func(s v1.Size) string { return s.Bytes().String() }
	var total saving
	for _, a := range all {
		r := sizeRange{Min: &a.Recommended.Min, Start: a.Recommended.Start, Max: &a.Recommended.Max}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", a.Name,
			a.Present.text(cpus), r.text(cpus), a.Present.text(memory), r.text(memory), a.Saving, a.Recommended.Confidence)
		total = saving{total.CPU + a.Saving.CPU, total.Memory + a.Saving.Memory}
	}
	if len(all) > 1 {
		fmt.Fprintf(table, "(total)\t\t\t\t\t%s\t\n", total)
	}
	return table.Flush()
}

// text formats the range like run's flags: MIN:START:MAX.
func (p sizeRange) text(part func(v1.Size) string) string {
	if p.Min == nil {
		return part(p.Start)
	}
	return part(*p.Min) + ":" + part(p.Start) + ":" + part(*p.Max)
}

func (s saving) String() string { return fmt.Sprintf("%s CPU, %s", s.CPU, s.Memory) }

func printPatches(out io.Writer, f outputFormat, all []advice) error {
	for i, a := range all {
		patch, err := backend.RecommendedPatch(a.vm, a.Recommended)
		if err != nil {
			return fmt.Errorf("VM %q: %w", a.Name, err)
		}
		if i > 0 && f == asYAML {
			fmt.Fprintln(out, "---")
		}
		if err := f.print(out, patch); err != nil {
			return err
		}
	}
	return nil
}
