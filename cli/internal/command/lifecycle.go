package command

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/cli/internal/local"
	"github.com/bellows-vm/bellows/cli/internal/store"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func stopCommand(host *local.Host) *cobra.Command {
	cmd := &cobra.Command{
		Use: "stop NAME...", Short: "Shut a VM down gracefully, and keep its disk", Example: "  bellows stop db",
	}
	force := cmd.Flags().Bool("force", false, "power off at once, without a guest shutdown")
	return forEach(cmd, func(name string) (*v1.VirtualMachine, error) {
		host := host.PinnedTo(name)
		var err error
		if *force {
			err = host.Stop(cmd.Context(), name, true)
		} else {
			err = shutDown(cmd.Context(), cmd, host, name)
		}
		if err != nil {
			return nil, err
		}
		vm, err := host.Get(cmd.Context(), name)
		if err != nil {
			// The VM may be gone: run removes it if it was still starting, or with --rm.
			vm = &v1.VirtualMachine{TypeMeta: v1.TypeMeta(v1.KindVirtualMachine)}
			vm.Name, vm.DeletionTimestamp = name, new(metav1.Now())
			report(cmd, name, "the VM was stopped")
			return vm, nil
		}
		report(cmd, name, "%s", format.Availability(vm))
		return vm, nil
	})
}

// shutDown stops a VM gracefully. It rejects a guest that is paused on full storage, which would only be powered off
// when the grace period expires.
func shutDown(ctx context.Context, cmd *cobra.Command, host local.Host, name string) error {
	vm, err := host.Get(ctx, name)
	if err == nil && vm.Status.Reason() == runnerapi.ReasonStorageFull {
		return fmt.Errorf("VM %q cannot shut down: %s; free some space, or power it off with --force",
			name, format.Availability(vm))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for vm, err := range host.Watch(ctx, name) {
			if err != nil {
				return
			}
			if c := condition(vm, v1.ConditionDiskDegraded); c != nil && c.Reason == runnerapi.ReasonStorageFull {
				warn(cmd, c.Message+"; unless space is freed, the VM is powered off when its grace period expires")
				return
			}
		}
	}()
	return host.Stop(ctx, name, false)
}

func rmCommand(host *local.Host) *cobra.Command {
	cmd := &cobra.Command{
		Use: "rm NAME...", Short: "Delete a VM and its root disk, and keep its volumes", Example: "  bellows rm --force db",
	}
	var how local.RemoveOptions
	cmd.Flags().BoolVarP(&how.Force, "force", "f", false, "power the VM off if it is running")
	cmd.Flags().BoolVarP(&how.Volumes, "volumes", "v", false, "also delete the image's VOLUMEs, and a branch's volumes")
	return forEach(cmd, func(name string) (removal, error) {
		kept, err := host.Remove(cmd.Context(), name, how)
		if err != nil {
			return removal{}, err
		}
		report(cmd, name, "removed")
		reportKept(cmd, name, kept)
		volumes := append([]string{}, pluck(kept.Volumes, store.Volume.Name)...)
		if kept.RootDisk != "" {
			volumes = append(volumes, kept.RootDisk.Name())
		}
		return removal{name, volumes}, nil
	})
}

func reportKept(cmd *cobra.Command, name string, kept local.Kept) {
	for _, v := range kept.Volumes {
		notify(cmd, name, "its data stays in the volume %s, until bellows volume rm", v.Name())
	}
	if kept.RootDisk != "" {
		notify(cmd, name, "its root disk is kept as the volume %s, until bellows volume rm: an older release "+
			"created the VM or its image, so the disk may hold a VOLUME's data", kept.RootDisk.Name())
	}
}
