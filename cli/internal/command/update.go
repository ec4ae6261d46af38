package command

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/local"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func updateCommand(host *local.Host) *cobra.Command {
	cmd := &cobra.Command{
		Use: "update NAME -f FILE", Short: "Give a VM the spec, ConfigMaps, Secrets and sizes of claims in a manifest",
		Args: oneName,
		Long: `Give a VM the spec, ConfigMaps, Secrets and sizes of claims in a manifest.

A VirtualMachine in the file replaces the VM's spec and labels, also what scale, autoscale, limit and
suspend --after-idle have set. If any field cannot change, nothing does.`,
		Example: "  bellows update db -f vm.yaml",
	}
	path := cmd.Flags().StringP("filename", "f", "", "a manifest, or - for standard input")
	_ = cmd.MarkFlagRequired("filename")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := readManifest(cmd, *path)
		if err != nil {
			return err
		}
		vm, err := host.Get(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		u, changed := local.Update{Before: vm, Sources: file}, []string(nil)
		if len(file.VMs) > 0 {
			u.After, changed, err = updatedVM(cmd, vm, file.VMs)
			u.Await = func(asked *v1.VirtualMachine) error { return awaitUpdate(cmd, host, vm, asked, changed) }
		}
		if err != nil {
			return listProblems(fmt.Sprintf("VM %q is not updated", vm.Name), err)
		}
		updated, err := host.Update(cmd.Context(), u)
		if err != nil {
			return err
		}
		if len(file.VMs)+len(updated.Disks) == 0 {
			return fmt.Errorf("%s has no VirtualMachine, ConfigMap, Secret or claim for VM %q; a volume cannot shrink",
				*path, vm.Name)
		}
		reportUpdate(cmd, vm.Name, changed, updated)
		return nil
	}
	return cmd
}

// updatedVM returns nil if the manifest leaves the VM as it is. Its only VM may have any name, as with run --name.
func updatedVM(
	cmd *cobra.Command, vm *v1.VirtualMachine, all []*v1.VirtualMachine,
) (*v1.VirtualMachine, []string, error) {
	i := slices.IndexFunc(all, func(o *v1.VirtualMachine) bool { return o.Name == vm.Name || len(all) == 1 })
	if i < 0 {
		return nil, nil, fmt.Errorf("none of the manifest's %d VMs has that name", len(all))
	}
	warnOfPodFields(cmd, all[i])
	next, changed, err := planUpdate(vm, all[i])
	if changed == nil {
		next = nil
	}
	return next, changed, err
}

// awaitUpdate waits for the guest to have the limits and the size in a new spec.
func awaitUpdate(cmd *cobra.Command, b backend.Backend, before, asked *v1.VirtualMachine, changed []string) error {
	if slices.Contains(changed, "spec.ioLimits") {
		err := awaitLimits(cmd.Context(), b, asked, before.Spec.IOLimits)
		if err != nil {
			return err
		}
	}
	has := func(field string) bool {
		return slices.Contains(changed, field) || slices.Contains(changed, "spec.autoscaling")
	}
	cpus, memory := has("spec.guest.cpus.use"), has("spec.guest.memorySlots.use")
	if !cpus && !memory || asked.Status.Phase.Ended() || asked.AutoscalingSettings() != nil {
		return nil
	}
	_, err := awaitSize(cmd, b, asked, cpus, memory)
	return err
}

func reportUpdate(cmd *cobra.Command, name string, changed []string, updated local.Updated) {
	out := cmd.OutOrStdout()
	for _, field := range changed {
		fmt.Fprintf(out, "%s: %s is updated\n", name, field)
	}
	for _, d := range updated.Disks {
		when := ""
		if d.PersistentVolumeClaim == nil && (d.Watch == nil || !*d.Watch) {
			when = " from its next boot on, as it is not watched"
		}
		fmt.Fprintf(out, "%s: disk %s is updated%s\n", name, d.Name, when)
	}
	for _, d := range updated.Larger {
		warn(cmd, fmt.Sprintf("volume %q has more than its claim asks for, and cannot shrink",
			d.PersistentVolumeClaim.ClaimName))
	}
	if len(changed)+len(updated.Disks) == 0 {
		fmt.Fprintf(out, "%s: unchanged\n", name)
	}
}
