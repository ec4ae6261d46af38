package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// limitFlags registers the flags that limit and run share. They fill in a change.
func limitFlags(cmd *cobra.Command, how *backend.IOLimitsChange) {
	flags := cmd.Flags()
	flags.Func("disk-iops", "the most reads and writes a second on all disks: a `number`, or 0 for no limit",
		func(text string) error {
			n, err := strconv.ParseInt(text, 10, 64)
			if err != nil {
				return errors.New("expected a whole number")
			}
			how.DiskIOPS = &n
			return nil
		})
	bandwidth := func(name, what string, into **resource.Quantity) {
		flags.Func(name, "the most `bytes` a second "+what+", such as 100Mi, or 0 for no limit", func(text string) error {
			q, err := v1.ParseQuantity(text)
			*into = &q
			return err
		})
	}
	bandwidth("disk-bandwidth", "read and written on all disks", &how.DiskBandwidth)
	bandwidth("ingress-bandwidth", "that the guest receives", &how.IngressBandwidth)
	bandwidth("egress-bandwidth", "that the guest sends", &how.EgressBandwidth)
}

func limitCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "limit NAME", Short: "Limit a VM's use of disks and network", Args: oneName,
		Example: "  bellows limit db --disk-iops 3000 --disk-bandwidth 125Mi\n  bellows limit db --egress-bandwidth 0",
	}
	var how backend.IOLimitsChange
	limitFlags(cmd, &how)
	wait := cmd.Flags().Bool("wait", true, "wait until the limits are in force")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if how == (backend.IOLimitsChange{}) {
			return usageError("give --disk-iops, --disk-bandwidth, --ingress-bandwidth or --egress-bandwidth")
		}
		ctx := cmd.Context()
		before, err := b.Get(ctx, args[0])
		if err != nil {
			return err
		}
		vm, err := b.Apply(ctx, before.Name, how)
		if err == nil && *wait {
			err = awaitLimits(ctx, b, vm, before.Spec.IOLimits)
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", vm.Name, cmp.Or(ioLimits(vm.Spec.IOLimits), "no limits"))
		return nil
	}
	return cmd
}

// awaitLimits waits until a VM has the limits that it has in asked, or does not run and so will
// have them when it does. If they cannot be enforced, it puts the earlier ones back.
func awaitLimits(ctx context.Context, b backend.Backend, asked *v1.VirtualMachine, earlier *v1.IOLimits) error {
	if !asked.Status.Phase.Live() {
		return nil
	}
	want := translate.RunnerLimits(asked.Spec.IOLimits)
	for vm, err := range b.Watch(ctx, asked.Name) {
		if err == nil {
			err = backend.CheckSame(asked.UID, vm)
		}
		if err != nil {
			return err
		}
		switch failure := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionIOLimitsNotEnforced); {
		case vm.Generation < asked.Generation:
		case translate.RunnerLimits(vm.Spec.IOLimits) != want:
			return fmt.Errorf("VM %q has since been given other limits", vm.Name)
		case !vm.Status.Phase.Live(), translate.RunnerLimits(vm.Status.IOLimits) == want:
			return nil
		case failure != nil && failure.ObservedGeneration >= asked.Generation:
			_, err := b.Apply(ctx, vm.Name, backend.IOLimitsTo(earlier))
			if err != nil {
				return fmt.Errorf("the limits of VM %q are not enforced (%s), and cannot be taken back: %w",
					vm.Name, failure.Message, err)
			}
			return fmt.Errorf("VM %q keeps its earlier limits: %s", vm.Name, failure.Message)
		}
	}
	return errors.New("the VM has gone")
}

// ioLimits is empty if there are none.
func ioLimits(l *v1.IOLimits) string {
	if l == nil {
		return ""
	}
	var parts []string
	if l.DiskIOPS != 0 {
		parts = append(parts, fmt.Sprint("disks ", l.DiskIOPS, " IOPS"))
	}
	bandwidth := func(name string, q *resource.Quantity) {
		if q != nil && !q.IsZero() {
			parts = append(parts, fmt.Sprintf("%s %sB/s", name, q))
		}
	}
	bandwidth("disks", l.DiskBandwidth)
	bandwidth("ingress", l.IngressBandwidth)
	bandwidth("egress", l.EgressBandwidth)
	return strings.Join(parts, ", ")
}

// limitsOf describes those that are in force, or for a VM that does not run those that will be.
func limitsOf(vm *v1.VirtualMachine) string {
	if vm.Status.Phase.Live() {
		return ioLimits(vm.Status.IOLimits)
	}
	return ioLimits(vm.Spec.IOLimits)
}
