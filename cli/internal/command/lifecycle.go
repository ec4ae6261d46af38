package command

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/cli/internal/local"
	"github.com/bellows-vm/bellows/cli/internal/store"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// forEach returns a command that acts on each VM that is named, and goes on after a failure.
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
	return forEach(cmd, func(name string) error {
		host := host.Only(name)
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
			announce(cmd.OutOrStdout(), cmd, vm)
		} else if undo != nil && cmd.Context().Err() == nil {
			err = errors.Join(err, host.EditStopped(cmd.Context(), name, undo))
		}
		return err
	})
}

// undoAmend returns what puts a record's disk size and ports back. A disk that has grown meanwhile is used as it is.
func undoAmend(before store.Record) func(*store.Record) error {
	vm, publish := before.VM.DeepCopy(), slices.Clone(before.Publish)
	return func(r *store.Record) error {
		r.VM.Spec.Guest, r.VM.Annotations, r.Publish = vm.Spec.Guest, vm.Annotations, publish
		return nil
	}
}

// amend grows a stopped VM's disk, and publishes ports in place of how they were before.
func amend(r *store.Record, diskSize string, publish []string) error {
	g := &r.VM.Spec.Guest
	if diskSize != "" {
		size, err := parseDiskSize(diskSize)
		if err != nil {
			return err
		}
		if size.Cmp(g.RootDisk.Size) < 0 {
			return fmt.Errorf("a disk cannot shrink, and this one has %s", &g.RootDisk.Size)
		}
		g.RootDisk.Size = size
	}
	asked, err := parsePublications(publish)
	if err != nil {
		return err
	}
	err = addHostOptions(r, hostOptions{publish: asked})
	if err != nil {
		return err
	}
	return r.VM.Validate().ToAggregate()
}

func stopCommand(host *local.Host) *cobra.Command {
	cmd := &cobra.Command{
		Use: "stop NAME...", Short: "Shut a VM down in order, and keep its disk", Example: "  bellows stop db",
	}
	force := cmd.Flags().Bool("force", false, "cut the power instead")
	return forEach(cmd, func(name string) error {
		host := host.Only(name)
		stop := shutDown
		if *force {
			stop = func(cmd *cobra.Command, host local.Host, name string) error {
				return host.Stop(cmd.Context(), name, true)
			}
		}
		if err := stop(cmd, host, name); err != nil {
			return err
		}
		how := "the VM was stopped"
		// A run that is still waiting for the VM, or that has --rm, removes it.
		if vm, err := host.Get(cmd.Context(), name); err == nil {
			how = format.Availability(vm)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", name, how)
		return nil
	})
}

// shutDown refuses a guest that is paused, whose power would be cut once its time was up.
func shutDown(cmd *cobra.Command, host local.Host, name string) error {
	vm, err := host.Get(cmd.Context(), name)
	if err == nil && vm.Status.Reason() == runnerapi.ReasonStorageFull {
		return fmt.Errorf("VM %q cannot shut down, as %s: make room, or cut its power with --force",
			name, format.Availability(vm))
	}
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	go func() {
		for vm, err := range host.Watch(ctx, name) {
			if err != nil {
				return
			}
			if c := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionDiskDegraded); c != nil &&
				c.Reason == runnerapi.ReasonStorageFull {
				warn(cmd, c.Message+"; without room, its power is cut when its time to shut down is up")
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
	var how local.Removal
	cmd.Flags().BoolVarP(&how.Force, "force", "f", false, "power the VM off if it runs")
	cmd.Flags().BoolVarP(&how.Volumes, "volumes", "v", false, "also delete the data of the image's VOLUMEs")
	return forEach(cmd, func(name string) error {
		kept, err := host.Remove(cmd.Context(), name, how)
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s: removed\n", name)
		reportKept(cmd, name, kept)
		return nil
	})
}

func reportKept(cmd *cobra.Command, name string, kept local.Kept) {
	for _, v := range kept.Volumes {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s: its data stays in the volume %s, until bellows volume rm\n", name, v.Name())
	}
	if kept.RootDisk != "" {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s: an older release made it or its image, "+
			"so its root disk may have a VOLUME's data; it stays as the volume %s, until bellows volume rm\n",
			name, kept.RootDisk.Name())
	}
}
