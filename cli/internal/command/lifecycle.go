package command

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/cli/internal/local"
	"github.com/bellows-vm/bellows/cli/internal/store"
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

func startCommand(host *local.Host) *cobra.Command {
	cmd := &cobra.Command{
		Use: "start NAME...", Short: "Boot a stopped VM from its disk", Example: "  bellows start db --disk-size 50Gi",
	}
	diskSize := cmd.Flags().String("disk-size", "", "grow the root disk to this size")
	publish := cmd.Flags().StringArrayP("publish", "p", nil, publishHelp)
	notMoved := cmd.Flags().Bool("assume-not-moved", false,
		"after an unconfirmed migrate --to, boot this copy without asking the other host, which must be gone for good")
	ready := newReadyFlags(cmd, "return once the VM is ready")
	return forEach(cmd, func(name string) error {
		host := host.PinnedTo(name)
		if *notMoved {
			if err := host.AssumeNotMoved(cmd.Context(), name); err != nil {
				return err
			}
		}
		var change, undo func(*store.Record) error
		if *diskSize != "" || len(*publish) > 0 {
			change = func(r *store.Record) error {
				undo = undoAmend(*r)
				return amend(r, *diskSize, *publish)
			}
		}
		if err := host.Start(cmd.Context(), name, change, cmd.ErrOrStderr()); err != nil {
			return err
		}
		vm, err := awaitStart(cmd, host, name, true)
		if err == nil {
			reportStarted(cmd.OutOrStdout(), cmd, vm)
			err = ready.await(cmd, host, name)
		} else if undo != nil && cmd.Context().Err() == nil {
			err = errors.Join(err, host.EditStopped(cmd.Context(), name, undo))
		}
		return err
	})
}

// undoAmend returns a function that restores a record's disk size and ports. A disk that has already grown stays usable
// at its larger size.
func undoAmend(before store.Record) func(*store.Record) error {
	spec := before.VM.Spec.DeepCopy()
	return func(r *store.Record) error {
		r.VM.Spec.Guest, r.VM.Spec.Network = spec.Guest, spec.Network
		return nil
	}
}

// amend grows a stopped VM's disk and replaces the publications of the given ports.
func amend(r *store.Record, diskSize string, publish []string) error {
	g := &r.VM.Spec.Guest
	if diskSize != "" {
		size, err := parseDiskSize(diskSize)
		if err != nil {
			return err
		}
		if size.Cmp(g.RootDisk.Size) < 0 {
			return fmt.Errorf("a disk cannot shrink, and this one is already %s", &g.RootDisk.Size)
		}
		g.RootDisk.Size = size
	}
	requested, err := parsePublications(publish)
	if err != nil {
		return err
	}
	local.Publish(r.VM, requested)
	return r.VM.Validate().ToAggregate()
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
			err = shutDown(cmd, host, name)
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
func shutDown(cmd *cobra.Command, host local.Host, name string) error {
	vm, err := host.Get(cmd.Context(), name)
	if err == nil && vm.Status.Reason() == runnerapi.ReasonStorageFull {
		return fmt.Errorf("VM %q cannot shut down: %s; free some space, or power it off with --force",
			name, format.Availability(vm))
	}
	ctx, cancel := context.WithCancel(cmd.Context())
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
