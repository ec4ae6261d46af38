package command

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// limitFlags registers the flags that limit and run share.
func limitFlags(cmd *cobra.Command, change *backend.IOLimitsChange) {
	flags := cmd.Flags()
	flags.Func("disk-iops", "maximum `number` of reads and writes per second on all disks, or 0 for no limit",
		func(text string) error {
			n, err := strconv.ParseInt(text, 10, 64)
			if err != nil {
				return errors.New("expected a whole number")
			}
			change.DiskIOPS = &n
			return nil
		})
	bandwidth := func(name, what string, into **resource.Quantity) {
		flags.Func(name, "maximum `bytes` per second "+what+", such as 100Mi, or 0 for no limit", func(text string) error {
			q, err := v1.ParseQuantity(text)
			*into = &q
			return err
		})
	}
	bandwidth("disk-bandwidth", "read and written on all disks", &change.DiskBandwidth)
	bandwidth("ingress-bandwidth", "that the guest receives", &change.IngressBandwidth)
	bandwidth("egress-bandwidth", "that the guest sends", &change.EgressBandwidth)
}

func limitCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "limit NAME", Short: "Limit a VM's use of disks and network", Args: oneName,
		Example: "  bellows limit db --disk-iops 3000 --disk-bandwidth 125Mi\n  bellows limit db --egress-bandwidth 0",
	}
	var change backend.IOLimitsChange
	limitFlags(cmd, &change)
	wait := cmd.Flags().Bool("wait", true, "wait until the limits are enforced")
	return returning(cmd, func(args []string) (*v1.VirtualMachine, error) {
		if change == (backend.IOLimitsChange{}) {
			return nil, usageError("specify --disk-iops, --disk-bandwidth, --ingress-bandwidth or --egress-bandwidth")
		}
		ctx := cmd.Context()
		before, err := b.Get(ctx, args[0])
		if err != nil {
			return nil, err
		}
		vm, err := b.Apply(ctx, before.Name, change)
		if err == nil && *wait {
			vm, err = operationsOn(b, cmd.ErrOrStderr()).AwaitLimits(ctx, vm, before.Spec.IOLimits)
		}
		if err != nil {
			return nil, err
		}
		report(cmd, vm.Name, "%s", cmp.Or(formatLimits(vm.Spec.IOLimits), "no limits"))
		return vm, nil
	})
}

// formatLimits returns "" if there are no limits.
func formatLimits(l *v1.IOLimits) string {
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

// limitsOf describes the enforced limits of a running VM, or the configured ones of a stopped VM.
func limitsOf(vm *v1.VirtualMachine) string {
	if vm.Status.Phase.Live() {
		return formatLimits(vm.Status.IOLimits)
	}
	return formatLimits(vm.Spec.IOLimits)
}
