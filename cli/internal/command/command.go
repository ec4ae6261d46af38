// Package command holds the commands of bellows: their flags, their checks of what the
// user typed, and what they print. What they do is a backend's business.
package command

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

//go:generate go run ../genreference ../../../docs/reference/cli.md

// oneName is for commands whose one argument is a VM.
func oneName(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("expected the name of one VM, and got %d arguments", len(args))
	}
	return nil
}

// liveVM returns a VM that has booted and has not ended.
func liveVM(ctx context.Context, b backend.Backend, name string) (*v1.VirtualMachine, error) {
	vm, err := b.Get(ctx, name)
	if err == nil && !vm.Status.Phase.Live() {
		return nil, notRunning(vm)
	}
	return vm, err
}

func notRunning(vm *v1.VirtualMachine) error {
	return fmt.Errorf("VM %q is not running: %s", vm.Name, format.Availability(vm))
}

func warn(cmd *cobra.Command, warnings ...string) {
	for _, w := range warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", w)
	}
}

// group returns a command that only holds others.
func group(name, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, Example: members[0].Example}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(members...)
	return cmd
}
