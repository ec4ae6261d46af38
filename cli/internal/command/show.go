package command

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// format is the value of --output.
type format string

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(value string) error {
	if value != "json" && value != "yaml" {
		return errors.New("use json or yaml")
	}
	*f = format(value)
	return nil
}

func outputFlag(cmd *cobra.Command) *format {
	f := new(format)
	cmd.Flags().VarP(f, "output", "o", "print the whole object, as json or yaml")
	return f
}

func (f format) print(out io.Writer, object any) error {
	if f == "json" {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(object)
	}
	data, err := yaml.Marshal(object)
	if err == nil {
		_, err = out.Write(data)
	}
	return err
}

func lsCommand(b Backend) *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list", "ps"}, Short: "List the VMs", Args: cobra.NoArgs, Example: "  bellows ls -o json"}
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		vms, err := b.List(cmd.Context())
		if err != nil && len(vms) == 0 {
			return err
		}
		if *output != "" {
			list := v1.VirtualMachineList{TypeMeta: v1.TypeMeta(v1.KindVirtualMachine + "List"), Items: append([]v1.VirtualMachine{}, vms...)}
			return errors.Join(err, output.print(cmd.OutOrStdout(), list))
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
		fmt.Fprintln(table, "NAME\tSTATUS\tCPUS\tMEMORY\tRESTARTS\tAGE\tPORTS")
		for _, vm := range vms {
			cpus, memory := size(&vm)
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\t%s\n", vm.Name, summary(&vm), cpus, memory,
				vm.Status.RestartCount+vm.Status.WorkloadRestartCount, duration.HumanDuration(time.Since(vm.CreationTimestamp.Time)), cmp.Or(ports(&vm), "-"))
		}
		return errors.Join(err, table.Flush())
	}
	return cmd
}

func getCommand(b Backend) *cobra.Command {
	cmd := &cobra.Command{Use: "get NAME", Short: "Show a VM", Args: oneName, Example: "  bellows get db -o yaml"}
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		vm, err := b.Get(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *output != "" {
			return output.print(cmd.OutOrStdout(), vm)
		}
		return describe(cmd.OutOrStdout(), vm)
	}
	return cmd
}

func describe(out io.Writer, vm *v1.VirtualMachine) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(name, value string) {
		if value != "" {
			fmt.Fprintf(table, "%s:\t%s\n", name, value)
		}
	}
	g, s := &vm.Spec.Guest, &vm.Status
	cpus, memory := size(vm)
	row("Name", vm.Name)
	row("Status", fmt.Sprintf("%s (%s)", summary(vm), availability(vm)))
	row("Image", g.RootDisk.Image)
	if a := vm.AutoscalingSettings(); a != nil {
		row("CPUs", fmt.Sprintf("%s (follows the load, from %s to %s in steps of %s)", cpus, a.CPU.Min, a.CPU.Max, a.CPU.Step))
		row("Memory", fmt.Sprintf("%s (follows the load, from %s to %s in steps of %s)", memory, a.Memory.Min, a.Memory.Max, a.Memory.Step))
	} else {
		row("CPUs", fmt.Sprintf("%s (asked for %s, from %s to %s)", cpus, g.CPUs.Use, g.CPUs.Min, g.CPUs.Max))
		row("Memory", fmt.Sprintf("%s (asked for %s, from %s to %s in steps of %s)", memory,
			g.Memory(g.MemorySlots.Use), g.Memory(g.MemorySlots.Min), g.Memory(g.MemorySlots.Max), g.Memory(1)))
	}
	if a := s.Autoscaling; a != nil && a.LastDecision != nil {
		row("Last decision", lastDecision(a.LastDecision))
	}
	row("Sleep", sleep(vm))
	if !g.RootDisk.Size.IsZero() {
		row("Disk", g.RootDisk.Size.String())
	}
	row("Ports", ports(vm))
	row("Runner", s.PodName)
	row("Last restart", s.LastRestartCause)
	if m := s.Machine; m != nil {
		row("Machine", fmt.Sprintf("QEMU %s, %s, %s, kernel %s", m.QEMUVersion, m.Accelerator, m.CPUScalingMode, m.Kernel))
		for _, note := range m.Notes {
			row("Note", note)
		}
	}
	for _, c := range s.Conditions {
		if c.Type != v1.ConditionAvailable {
			row(c.Type, c.Message)
		}
	}
	return table.Flush()
}

// summary is the phase, or a word that says more.
func summary(vm *v1.VirtualMachine) string {
	switch reason := vm.Status.Reason(); reason {
	case runnerapi.ReasonStopped, v1.ReasonStopping, v1.ReasonRestarting, v1.ReasonNotReady, v1.ReasonInitializing:
		return reason
	case v1.ReasonWorkloadRestarting:
		return v1.ReasonRestarting
	default:
		return string(cmp.Or(vm.Status.Phase, v1.Pending))
	}
}

func size(vm *v1.VirtualMachine) (cpus, memory string) {
	if vm.Status.MemorySize == nil {
		return "-", "-"
	}
	return vm.Status.CPUs.String(), vm.Status.MemorySize.String()
}

func ports(vm *v1.VirtualMachine) string {
	if published := vm.Annotations[supervisor.PortsAnnotation]; published != "" {
		return published
	}
	var declared []string
	for _, p := range vm.Spec.Guest.Ports {
		declared = append(declared, fmt.Sprintf("%d/%s", p.Port, strings.ToLower(string(p.Protocol))))
	}
	return strings.Join(declared, ",")
}
