package command

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/cli/internal/local"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// forEach makes cmd call act for each argument, continuing after a failure.
func forEach(cmd *cobra.Command, act func(name string) error) *cobra.Command {
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("expected the name of a VM")
		}
		return nil
	}
	cmd.RunE = func(_ *cobra.Command, names []string) (failed error) {
		for _, name := range names {
			failed = errors.Join(failed, act(name))
		}
		return failed
	}
	return cmd
}

func stopCommand(host *local.Host) *cobra.Command {
	cmd := &cobra.Command{
		Use: "stop NAME...", Short: "Shut a VM down gracefully, and keep its disk", Example: "  bellows stop db",
	}
	force := cmd.Flags().Bool("force", false, "power off at once, without a guest shutdown")
	return forEach(cmd, func(name string) error {
		host := host.PinnedTo(name)
		var err error
		if *force {
			err = host.Stop(cmd.Context(), name, true)
		} else {
			err = shutDown(cmd.Context(), cmd, host, name)
		}
		if err != nil {
			return err
		}
		how := "the VM was stopped"
		// The VM may be gone: run removes it if it was still starting, or with --rm.
		if vm, err := host.Get(cmd.Context(), name); err == nil {
			how = format.Availability(vm)
		}
		report(cmd, name, "%s", how)
		return nil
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
	return forEach(cmd, func(name string) error {
		kept, err := host.Remove(cmd.Context(), name, how)
		if err != nil {
			return err
		}
		report(cmd, name, "removed")
		reportKept(cmd, name, kept)
		return nil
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
