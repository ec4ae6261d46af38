package command

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const explainTimeout = 30 * time.Second

// explanation is the JSON output of explain. It has no figures for a VM that is suspended or not autoscaled.
type explanation struct {
	*runnerapi.Explanation
	Autoscaling bool            `json:"autoscaling"`
	Sleep       *v1.SleepStatus `json:"sleep,omitempty"`
}

func explainCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "explain NAME", Short: "Explain a VM's current size, and show its latest scaling decisions", Args: oneName,
		Example: "  bellows explain db\n  bellows explain db -o json",
	}
	output, last := outputFlag(cmd), cmd.Flags().Uint("last", 8, "how many decisions to show")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		vm, err := backend.LiveVM(cmd.Context(), b, args[0])
		if err != nil {
			return err
		}
		if vm.Status.Asleep() && *output == "" {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Sleep:  %s\n", describeSleep(vm))
			return err
		}
		var e *runnerapi.Explanation
		if vm.AutoscalingSettings() != nil {
			e, err = fetchExplanation(cmd.Context(), b.Runner(vm))
			if err != nil {
				return fmt.Errorf("%w (`%s get %s` shows the last decision without asking the runner)",
					err, cmd.Root().DisplayName(), vm.Name)
			}
		}
		if e != nil && (*output == "" || cmd.Flags().Changed("last")) {
			e.Decisions = e.Decisions[len(e.Decisions)-int(min(*last, uint(len(e.Decisions)))):]
		}
		if *output != "" {
			return output.print(cmd.OutOrStdout(), explanation{e, vm.AutoscalingSettings() != nil, vm.Status.Sleep})
		}
		return explain(cmd.OutOrStdout(), vm, e)
	}
	return cmd
}

func fetchExplanation(ctx context.Context, runner runnerapi.Dialer) (e *runnerapi.Explanation, err error) {
	ctx, cancel := context.WithTimeout(ctx, explainTimeout)
	defer cancel()
	conn, err := runner.Dial(ctx, runnerapi.ExplainPath)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	err = conn.ReadJSON(&e)
	return e, err
}

func explain(out io.Writer, vm *v1.VirtualMachine, e *runnerapi.Explanation) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(name, format string, args ...any) { fmt.Fprintf(table, name+"\t"+format+"\n", args...) }
	if e == nil {
		row("Autoscaling:", "off; %s", sizeOrigin(vm))
	} else {
		reasons := func(r runnerapi.Reasons) {
			row("  not larger:", "%s", r.NotLarger)
			row("  not smaller:", "%s", r.NotSmaller)
		}
		row("CPUs:", "%s (from %s to %s)", e.Size.CPU, e.Settings.CPU.Min, e.Settings.CPU.Max)
		if l := e.Load; l != nil {
			row("  load:", "%s in use; tasks wait %s of the time", l.CPU, l.CPUWaiting)
		}
		reasons(e.CPU)
		row("Memory:", "%s (from %s to %s; %s granted)",
			e.Size.Memory, e.Settings.Memory.Min, e.Settings.Memory.Max, e.Scaling.Granted.Memory)
		if l := e.Load; l != nil {
			row("  load:", "%s", memoryLoad(l))
		}
		reasons(e.Memory)
		if e.Caches != "" {
			row("  caches:", "%s", e.Caches)
		}
	}
	if p := vm.Status.Policy; p != nil {
		row("Policy:", "%s (%s) %s", p.Name, p.Mode, p.Message)
		row("  autoscaling:", "%s", autoscalingOrigin(vm))
		if vm.AutoscalingSettings() != nil {
			row("  node full:", "%s", fullNodeActionOrigin(vm))
		}
	}
	if s := vm.Squeezed(); s != nil {
		row("Squeezed:", "to at most %s, because VM %s needs the capacity on node %s", format.Size(s.Size), s.For, s.Node)
	}
	for _, kind := range []string{v1.ConditionResizePending, v1.ConditionResizeFailed} {
		if c := backend.Condition(vm, kind); c != nil {
			row(kind+":", "%s", c.Message)
		}
	}
	if err := table.Flush(); err != nil || e == nil {
		return err
	}
	for _, d := range e.Decisions {
		fmt.Fprintf(out, "\n%s ago: %s (%s)\n  %s\n  %s\n",
			duration.HumanDuration(e.Time.Sub(d.Decided)), format.SizeChange(d.From, d.To), d.Reason, d.Message, stages(d, e))
	}
	return nil
}

// sizeOrigin describes where the size of a VM without autoscaling comes from.
func sizeOrigin(vm *v1.VirtualMachine) string {
	spec := vm.Spec.Guest.Size()
	if own := vm.OwnSize(); !own.Equal(spec) {
		return fmt.Sprintf("policy %s asks for %s, until the spec's %s is changed",
			vm.Status.Policy.Name, format.Size(own), format.Size(spec))
	}
	return "the spec asks for " + format.Size(spec)
}

func autoscalingOrigin(vm *v1.VirtualMachine) string {
	switch {
	case vm.Spec.Autoscaling != nil:
		return "set by the VM: spec.autoscaling overrides the policy"
	case vm.ChoosesAutoscaling():
		return fmt.Sprintf("set by the VM: the label %s overrides the policy", v1.LabelAutoscaling)
	case vm.Status.Policy.Autoscaling != nil:
		return "set by the policy: the VM has no settings of its own"
	default:
		return "neither the VM nor the policy turns it on"
	}
}

func fullNodeActionOrigin(vm *v1.VirtualMachine) string {
	_, labelled := vm.Labels[v1.LabelAutoMigration]
	switch action, a := vm.WhenNoRoom(), vm.Spec.Autoscaling; {
	case a != nil && a.MigrateToGrow != nil:
		return fmt.Sprintf("%s: spec.autoscaling.migrateToGrow overrides the policy", action)
	case labelled:
		return fmt.Sprintf("%s: the label %s overrides the policy", action, v1.LabelAutoMigration)
	case vm.Status.Policy.WhenNoRoom != "":
		return fmt.Sprintf("%s, set by the policy", action)
	default:
		return fmt.Sprintf("%s, by default", action)
	}
}

func memoryLoad(l *runnerapi.Load) string {
	text := fmt.Sprintf("%dMi in use, %dMi of cache; the kernel's own memory is %s full",
		l.Memory/units.MiB, l.Cache/units.MiB, l.KernelMemory)
	if l.Swapped > 0 {
		text += fmt.Sprintf("; %dMi in swap", l.Swapped/units.MiB)
	}
	if l.MemoryStalled > 0 {
		text += fmt.Sprintf("; stalled %s of the time", l.MemoryStalled)
	}
	if l.OOMKills > 0 {
		text += fmt.Sprintf("; OOM kills: %d", l.OOMKills)
	}
	return text
}

// stages formats a decision's timeline, relative to its first stage, and its outcome.
func stages(d runnerapi.Decision, e *runnerapi.Explanation) string {
	var first time.Time
	var parts []string
	for i, at := range []time.Time{d.Signal, d.Decided, d.Granted, d.Plugged, d.Confirmed} {
		name := [...]string{"signal", "decided", "granted", "plugged", "confirmed"}[i]
		if !at.IsZero() && first.IsZero() {
			first, parts = at, append(parts, name+" "+at.Local().Format("15:04:05.000"))
		} else if !at.IsZero() {
			parts = append(parts, fmt.Sprintf("%s +%.1fms", name, float64(at.Sub(first))/float64(time.Millisecond)))
		}
	}
	switch {
	case d.Failure != nil:
		parts = append(parts, "failed: "+d.Failure.Message)
	case !d.Confirmed.IsZero() || d.From == d.To:
	case d.Number != e.Decisions[len(e.Decisions)-1].Number:
		parts = append(parts, "superseded by the next decision")
	default:
		parts = append(parts, "not yet confirmed")
	}
	return strings.Join(parts, ", ")
}
