package command

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/local"
	"github.com/bellows-vm/bellows/cli/internal/supervisor"
	"github.com/bellows-vm/bellows/internal/dirs"
)

// Bellows is the program for one host. It returns the exit code.
func Bellows() int {
	host := &local.Host{}
	root := newRoot("bellows", "Run container images as VMs that grow, shrink and migrate while they run", host)
	root.AddCommand(runCommand(host), startCommand(host), stopCommand(host), rmCommand(host), &cobra.Command{
		Use: supervisor.Command, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return supervisor.Main(args[0]) },
	})
	return execute(root, func() (err error) {
		host.Home, err = dirs.Home()
		return err
	})
}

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
	cmd := &cobra.Command{Use: "start NAME...", Short: "Boot a stopped VM from its disk", Example: "  bellows start db"}
	return forEach(cmd, func(name string) error {
		if err := host.Start(cmd.Context(), name, cmd.ErrOrStderr()); err != nil {
			return err
		}
		vm, err := awaitStart(cmd.Context(), host, name)
		if err == nil {
			announce(cmd.OutOrStdout(), cmd, vm)
		}
		return err
	})
}

func stopCommand(host *local.Host) *cobra.Command {
	cmd := &cobra.Command{Use: "stop NAME...", Short: "Shut a VM down in order, and keep its disk", Example: "  bellows stop db"}
	force := cmd.Flags().Bool("force", false, "cut the power instead")
	return forEach(cmd, func(name string) error {
		if err := host.Stop(cmd.Context(), name, *force); err != nil {
			return err
		}
		vm, err := host.Get(cmd.Context(), name)
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", name, availability(vm))
		}
		return err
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
