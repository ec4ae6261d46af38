// Package command holds the commands of bellows: their flags, their checks of what the
// user typed, and what they print. What they do is a backend's business.
package command

import (
	"context"
	"fmt"
	"io"
	"iter"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/change"
	"github.com/bellows-vm/bellows/cli/internal/doctor"
	"github.com/bellows-vm/bellows/cli/internal/listing"
	"github.com/bellows-vm/bellows/cli/internal/phrase"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

//go:generate go run ../genreference ../../../docs/reference/cli.md

// Backend is where the VMs are.
type Backend interface {
	Get(ctx context.Context, name string) (*v1.VirtualMachine, error)
	// List may return some VMs together with an error about others.
	List(ctx context.Context, f listing.Filter) ([]v1.VirtualMachine, error)
	// Follow yields all those VMs, and then their changes.
	Follow(ctx context.Context, f listing.Filter) iter.Seq2[[]listing.Change, error]
	// Watch yields a VM, and again at each change. It may stop once the VM has ended.
	Watch(ctx context.Context, name string) iter.Seq2[*v1.VirtualMachine, error]
	// Scale changes the spec and returns the result. A zero leaves that resource as it is.
	Scale(ctx context.Context, name string, cpus v1.CPU, memorySlots int32) (*v1.VirtualMachine, error)
	// Autoscale changes whether, and within what bounds, a VM scales itself, and returns the result.
	Autoscale(ctx context.Context, name string, how change.Autoscaling) (*v1.VirtualMachine, error)
	// Sleep changes when a VM sleeps, and returns the result.
	Sleep(ctx context.Context, name string, how change.Sleep) (*v1.VirtualMachine, error)
	// Limit changes a VM's limits on its disks and network, and returns the result.
	Limit(ctx context.Context, name string, how change.IOLimits) (*v1.VirtualMachine, error)
	// Migrate starts a migration and yields it at each change. Leaving the loop before it
	// has ended cancels it.
	Migrate(ctx context.Context, m *v1.VirtualMachineMigration) iter.Seq2[*v1.VirtualMachineMigration, error]
	Logs(ctx context.Context, name string, out io.Writer, follow bool) error
	// Runner returns the way to the runner that has the VM.
	Runner(vm *v1.VirtualMachine) runnerapi.Dialer
	// Checks returns what VMs need there.
	Checks() []doctor.Check
}

// oneName is for commands whose one argument is a VM.
func oneName(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("expected the name of one VM, and got %d arguments", len(args))
	}
	return nil
}

// liveVM returns a VM that has booted and has not ended.
func liveVM(ctx context.Context, b Backend, name string) (*v1.VirtualMachine, error) {
	vm, err := b.Get(ctx, name)
	if err == nil && !vm.Status.Phase.Live() {
		return nil, notRunning(vm)
	}
	return vm, err
}

func notRunning(vm *v1.VirtualMachine) error {
	return fmt.Errorf("VM %q is not running: %s", vm.Name, phrase.Availability(vm))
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
