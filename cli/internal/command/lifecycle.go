package command

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/local"
	"github.com/bellows-vm/bellows/cli/internal/phrase"
	"github.com/bellows-vm/bellows/cli/internal/vmdir"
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
	cmd := &cobra.Command{Use: "start NAME...", Short: "Boot a stopped VM from its disk", Example: "  bellows start db --disk-size 50Gi"}
	diskSize := cmd.Flags().String("disk-size", "", "grow the root disk to this size")
	publish := cmd.Flags().StringArrayP("publish", "p", nil, publishHelp)
	return forEach(cmd, func(name string) error {
		var change func(*vmdir.Record) error
		if *diskSize != "" || len(*publish) > 0 {
			change = func(r *vmdir.Record) error { return amend(r, *diskSize, *publish) }
		}
		if err := host.Start(cmd.Context(), name, change, cmd.ErrOrStderr()); err != nil {
			return err
		}
		vm, err := awaitStart(cmd, host, name, true)
		if err == nil {
			announce(cmd.OutOrStdout(), cmd, vm)
		}
		return err
	})
}

// amend grows a stopped VM's disk, and publishes ports in place of how they were before.
func amend(r *vmdir.Record, diskSize string, publish []string) error {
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
	kept := slices.DeleteFunc(r.Publish, func(p vmdir.Publication) bool { return slices.ContainsFunc(asked, p.SameGuestPort) })
	r.Publish = publications(g, append(kept, asked...))
	return r.VM.Validate().ToAggregate()
}

func stopCommand(host *local.Host) *cobra.Command {
	cmd := &cobra.Command{Use: "stop NAME...", Short: "Shut a VM down in order, and keep its disk", Example: "  bellows stop db"}
	force := cmd.Flags().Bool("force", false, "cut the power instead")
	return forEach(cmd, func(name string) error {
		if err := host.Stop(cmd.Context(), name, *force); err != nil {
			return err
		}
		how := "the VM was stopped"
		// A run that is still waiting for the VM, or that has --rm, removes it.
		if vm, err := host.Get(cmd.Context(), name); err == nil {
			how = phrase.Availability(vm)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", name, how)
		return nil
	})
}

func rmCommand(host *local.Host) *cobra.Command {
	cmd := &cobra.Command{Use: "rm NAME...", Short: "Delete a VM and its disk", Example: "  bellows rm --force db"}
	force := cmd.Flags().BoolP("force", "f", false, "power the VM off if it runs")
	return forEach(cmd, func(name string) error {
		err := host.Remove(cmd.Context(), name, *force)
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: removed\n", name)
		}
		return err
	})
}
