// Package command holds the commands of bellows: their flags, their checks of what the
// user typed, and what they print. What they do is a back end's business.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/cli/internal/change"
	"github.com/bellows-vm/bellows/internal/version"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Backend is where the VMs are.
type Backend interface {
	Get(ctx context.Context, name string) (*v1.VirtualMachine, error)
	// List may return some VMs together with an error about others.
	List(ctx context.Context) ([]v1.VirtualMachine, error)
	// Watch yields a VM, and again at each change. It may stop once the VM has ended.
	Watch(ctx context.Context, name string) iter.Seq2[*v1.VirtualMachine, error]
	// Scale changes the spec and returns the result. A zero leaves that resource as it is.
	Scale(ctx context.Context, name string, cpus v1.CPU, memorySlots int32) (*v1.VirtualMachine, error)
	// Autoscale changes whether, and within what bounds, a VM scales itself, and returns the result.
	Autoscale(ctx context.Context, name string, how change.Autoscaling) (*v1.VirtualMachine, error)
	// Sleep changes when a VM sleeps, and returns the result.
	Sleep(ctx context.Context, name string, how change.Sleep) (*v1.VirtualMachine, error)
	// Migrate starts a migration and yields it at each change. Leaving the loop before it
	// has ended cancels it.
	Migrate(ctx context.Context, m *v1.VirtualMachineMigration) iter.Seq2[*v1.VirtualMachineMigration, error]
	Logs(ctx context.Context, name string, out io.Writer, follow bool) error
	// Runner returns the way to the runner that has the VM.
	Runner(vm *v1.VirtualMachine) runnerapi.Dialer
}

// The exit codes of the commands themselves. Exec and a foreground run pass on the guest's.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// exitError ends the program with a code, and with a message unless that is empty.
type exitError struct {
	code    int
	message string
}

func (e exitError) Error() string { return e.message }

func usageError(format string, args ...any) error {
	return exitError{exitUsage, fmt.Sprintf(format, args...)}
}

// newRoot returns a program that has the commands that work on any back end.
func newRoot(use, short string, b Backend) *cobra.Command {
	root := &cobra.Command{Use: use, Short: short, Version: version.Version, SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(validateCommand(), lsCommand(b), getCommand(b), logsCommand(b), execCommand(b), consoleCommand(b),
		sshConfigCommand(b), sshProxyCommand(b), scaleCommand(b), autoscaleCommand(b), explainCommand(b), migrateCommand(b), suspendCommand(b), resumeCommand(b))
	return root
}

// execute runs a program and returns its exit code. It calls connect, to set the back end
// up, once the flags are read.
func execute(root *cobra.Command, connect func() error) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A second Ctrl-C does not wait for the clean-up that the first one began.
	context.AfterFunc(ctx, stop)
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
			return err
		}
		if parsed = true; cmd.Name() == validateName {
			return nil
		}
		return connect()
	}
	cmd, err := root.ExecuteContextC(ctx)
	exit, chosen := errors.AsType[exitError](err)
	switch {
	case err == nil:
		return 0
	case chosen:
	case ctx.Err() != nil:
		return exitInterrupted
	case !parsed:
		exit = exitError{exitUsage, fmt.Sprintf("%s (see %s --help)", strings.TrimSpace(err.Error()), cmd.CommandPath())}
	default:
		exit = exitError{exitFailure, err.Error()}
	}
	if exit.message != "" {
		fmt.Fprintf(os.Stderr, "%s: %s\n", root.DisplayName(), exit.message)
	}
	return exit.code
}

// oneName is for commands whose one argument is a VM.
func oneName(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("expected the name of one VM, and got %d arguments", len(args))
	}
	return nil
}

// availability says in words why a VM is, or is not, available.
func availability(vm *v1.VirtualMachine) string {
	if c := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionAvailable); c != nil {
		return c.Message
	}
	return "it has not been started yet"
}

func notRunning(vm *v1.VirtualMachine) error {
	return fmt.Errorf("VM %q is not running: %s", vm.Name, availability(vm))
}

func warn(cmd *cobra.Command, warnings ...string) {
	for _, w := range warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", w)
	}
}
