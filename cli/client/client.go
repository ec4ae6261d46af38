// Package client manages the VMs of one host from a Go program. The bellows command is built on it.
//
// Bellows must be installed, in the same release as this package: there is no daemon, so a client works on
// $BELLOWS_HOME itself, and starts the installed programs to run each VM. The VMs outlive the caller. Settings such as
// $BELLOWS_KERNEL come from the caller's environment.
//
// A call returns when its work is done, unless an option says NoWait. Cancelling its context ends the wait.
package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"os/exec"
	"path/filepath"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/events"
	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/cli/internal/local"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/dirs"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// The errors that programs can match with [errors.Is].
var (
	// ErrNotFound means that no VM has the name.
	ErrNotFound = store.ErrNoVM
	// ErrExists means that a VM already has the name.
	ErrExists = store.ErrVMExists
	// ErrReplaced means that the VM was removed during the call, and another now has its name.
	ErrReplaced = backend.ErrReplaced
	// ErrNotResized means that the guest could not take the size, as when it uses more memory.
	ErrNotResized = backend.ErrNotResized
)

// Options say which host a [Client] manages.
type Options struct {
	// Home is the directory of the VMs. The default is that of the bellows command: $BELLOWS_HOME, if that is set.
	Home string
	// Program is the path of the installed bellows, or of a link to it. The default is bellows on $PATH.
	Program string
	// Progress, unless nil, gets the notes and warnings that the command prints on standard error. Concurrent calls
	// write to it concurrently.
	Progress io.Writer
}

// Client manages the VMs of one host. It holds nothing open, and is safe for concurrent use, also beside the bellows
// command and other programs.
type Client struct {
	host  local.Host
	notes format.Notes
}

// Open returns a client. It fails if bellows is not installed.
func Open(o Options) (*Client, error) {
	program, err := exec.LookPath(cmp.Or(o.Program, "bellows"))
	if err == nil {
		program, err = filepath.Abs(program)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot find the bellows program, which runs the VMs: %w", err)
	}
	home, err := filepath.Abs(o.Home)
	if o.Home == "" {
		home, err = dirs.Home()
	}
	if err != nil {
		return nil, err
	}
	notes := format.Notes{Writer: cmp.Or(o.Progress, io.Discard)}
	onBusy := func(name string) { notes.Notify(name, "waiting for another command, such as cp, to finish with it") }
	return &Client{local.Host{Home: home, Program: program, OnBusy: onBusy}, notes}, nil
}

// For returns a client that acts only on that VM. Its calls fail with [ErrReplaced] once another has the name.
func (c *Client) For(vm *v1.VirtualMachine) *Client { return &Client{c.host.For(vm), c.notes} }

// pinned keeps the steps of one call on one VM.
func (c *Client) pinned(name string) *Client { return &Client{c.host.PinnedTo(name), c.notes} }

func (c *Client) operations() backend.Operations {
	return backend.Operations{Backend: c.host, Notes: c.notes}
}

// Get returns a VM.
func (c *Client) Get(ctx context.Context, name string) (*v1.VirtualMachine, error) {
	return c.host.Get(ctx, name)
}

// Filter selects VMs by its field Labels. The zero value selects all.
type Filter = backend.Filter

// List returns the VMs in the order of their names. It may return some together with an error about others.
func (c *Client) List(ctx context.Context, f Filter) ([]v1.VirtualMachine, error) {
	return c.host.List(ctx, f)
}

// Watch yields a VM, and again at each change, until it has stopped.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[*v1.VirtualMachine, error] {
	return c.host.Watch(ctx, name)
}

type (
	// State is something that a VM can be waited for to be.
	State = backend.State
	// Goal is a State, by default Ready, and a Timeout, by default none. With JustStarted, the VM must stay ready for
	// a moment or complete, since a workload that has no probe is ready until it fails.
	Goal = backend.Goal
	// WaitError has the VM that did not reach a State, the Cause, and the last lines of its Output.
	WaitError = backend.WaitError
)

// The states, as for bellows wait --for.
const (
	Ready     = backend.Ready
	Running   = backend.Running
	Sleeping  = backend.Sleeping
	Stopped   = backend.Stopped
	Completed = backend.Completed
)

// Wait returns a VM once it has reached a goal. It fails with a [*WaitError] as soon as the VM ends or is in a crash
// loop, and at the timeout.
func (c *Client) Wait(ctx context.Context, name string, g Goal) (*v1.VirtualMachine, error) {
	return c.operations().Wait(ctx, name, g)
}

// LogOptions are Follow, Tail, Since and Timestamps, as for bellows logs. The zero value is all that is kept.
type LogOptions = backend.LogOptions

// Logs copies the workload's output to out.
func (c *Client) Logs(ctx context.Context, name string, out io.Writer, o LogOptions) error {
	return c.host.Logs(ctx, name, out, o)
}

// Event is something that happened to a VM: its Time, VM, Type, Reason and Message.
type Event = events.Event

// Events returns what has happened to a VM, or with an empty name to every VM, oldest first.
func (c *Client) Events(ctx context.Context, name string) ([]Event, error) {
	return events.Query{VM: name}.List(ctx, c.host)
}

type (
	// ExecOptions are a Command, which no shell reads, and optionally its User, Stdin, Stdout, Stderr and a Terminal.
	ExecOptions = backend.ExecOptions
	// ExitError has the Code, other than 0, that a command has exited with.
	ExitError = backend.ExitError
)

// Exec runs a command in the guest, waking it if it is suspended. A command that fails is an [*ExitError].
func (c *Client) Exec(ctx context.Context, name string, o ExecOptions) error {
	return c.operations().Exec(ctx, name, o)
}
