package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/cli/internal/session"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// Operations are the steps of a Backend put together: each makes a request, and waits until the VM has acted on it.
type Operations struct {
	Backend
	Notes format.Notes
}

// LiveVM returns the VM, or an error unless it has booted and has not exited.
func LiveVM(ctx context.Context, b Backend, name string) (*v1.VirtualMachine, error) {
	vm, err := b.Get(ctx, name)
	if err == nil && !vm.Status.Phase.Live() {
		return nil, NotRunning(vm)
	}
	return vm, err
}

// NotRunning returns the error that says why a VM does not run.
func NotRunning(vm *v1.VirtualMachine) error {
	return fmt.Errorf("VM %q is not running: %s", vm.Name, format.Availability(vm))
}

// ErrDeleted ends a wait for a VM that is gone.
var ErrDeleted = errors.New("the VM was deleted")

// WatchVM yields a VM at each change, and fails if another VM takes its name.
func WatchVM(ctx context.Context, b Backend, first *v1.VirtualMachine) iter.Seq2[*v1.VirtualMachine, error] {
	return func(yield func(*v1.VirtualMachine, error) bool) {
		for vm, err := range b.Watch(ctx, first.Name) {
			if err == nil {
				err = CheckSame(first.UID, vm)
			}
			if !yield(vm, err) {
				return
			}
		}
	}
}

// Condition returns a VM's condition of that type, or nil.
func Condition(vm *v1.VirtualMachine, kind string) *metav1.Condition {
	return meta.FindStatusCondition(vm.Status.Conditions, kind)
}

// Wait is the function Wait. An empty state is Ready.
func (o Operations) Wait(ctx context.Context, name string, g Goal) (*v1.VirtualMachine, error) {
	g.State = cmp.Or(g.State, Ready)
	if !slices.Contains(States, g.State) {
		return nil, fmt.Errorf("cannot wait for the state %q: use one of %v", g.State, States)
	}
	return Wait(ctx, o.Backend, name, g)
}

// ExecOptions are a command for a guest, and its streams.
type ExecOptions struct {
	// Command is the program and its arguments. No shell reads them.
	Command []string
	// User is a user, or user:group, of the image. The default is the workload's.
	User string
	// A nil Stdin is empty, and a nil Stdout or Stderr discards.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal gives the command a terminal. If Stdin is one, it is in raw mode meanwhile.
	Terminal bool
}

// ExitError is a command's exit with a code other than 0.
type ExitError struct {
	Code int
	// Message, unless empty, says why the command could not be run.
	Message string
}

func (e *ExitError) Error() string { return cmp.Or(e.Message, fmt.Sprint("exit code ", e.Code)) }

// Exec runs a command in a guest.
func (o Operations) Exec(ctx context.Context, name string, e ExecOptions) error {
	if len(e.Command) == 0 {
		return errors.New("there is no command to run")
	}
	vm, err := LiveVM(ctx, o.Backend, name)
	if err != nil {
		return err
	}
	request := guestapi.Exec{User: e.User}
	for _, word := range e.Command {
		request.Command = append(request.Command, []byte(word))
	}
	if e.Terminal {
		request.Terminal = new(session.WindowSize())
	}
	stdio := session.Stdio{In: e.Stdin, Out: cmp.Or(e.Stdout, io.Discard), Err: cmp.Or(e.Stderr, io.Discard)}
	exit, err := session.Exec(ctx, o.Runner(vm), request, stdio)
	if err == nil && exit.Code != 0 {
		return &ExitError{exit.Code, exit.Message}
	}
	return err
}
