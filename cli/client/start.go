package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/cli/internal/local"
	"github.com/bellows-vm/bellows/cli/internal/store"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// StartOptions are the options of [Client.Start] and [Client.Restart].
type StartOptions struct {
	// DiskSize, unless zero, grows the root disk.
	DiskSize resource.Quantity
	// Publish replaces the publications of the same guest ports.
	Publish []v1.Publication
	// Repair boots the VM this once without its workload. RepairCommand implies it, and runs in the workload's place.
	Repair        bool
	RepairCommand []string
	// AssumeNotMoved boots this copy after an unconfirmed move. The other host must be gone for good.
	AssumeNotMoved bool
}

// Start boots a stopped VM, and returns it once its workload has started. If that fails, as with a [*StartError], the
// VM keeps its earlier spec.
func (c *Client) Start(ctx context.Context, name string, o StartOptions) (*v1.VirtualMachine, error) {
	return c.pinned(name).boot(ctx, name, o, false)
}

// Restart is like [Client.Start], but first shuts the VM down if it runs. From then on, it boots even if ctx ends.
func (c *Client) Restart(ctx context.Context, name string, o StartOptions) (*v1.VirtualMachine, error) {
	return c.pinned(name).boot(ctx, name, o, true)
}

func (c *Client) boot(ctx context.Context, name string, o StartOptions, stopFirst bool) (*v1.VirtualMachine, error) {
	if o.AssumeNotMoved {
		if err := c.host.AssumeNotMoved(ctx, name); err != nil {
			return nil, err
		}
	}
	var change, undo func(*store.Record) error
	if !o.DiskSize.IsZero() || len(o.Publish) > 0 || o.repair() != nil {
		change = func(r *store.Record) error {
			undo = undoAmend(*r)
			return o.amend(r)
		}
	}
	work := ctx
	if stopFirst {
		// A bad option must not cost the VM its run.
		vm, err := c.Get(ctx, name)
		if err == nil && change != nil {
			err = change(&store.Record{VM: vm})
		}
		if err == nil {
			work = context.WithoutCancel(ctx)
			err = c.shutDown(work, name)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := c.host.Start(work, name, change, c.notes.Writer); err != nil {
		return nil, err
	}
	vm, err := c.awaitStart(ctx, name, false)
	if err != nil && undo != nil && ctx.Err() == nil {
		err = errors.Join(err, c.host.EditStopped(work, name, undo))
	}
	return vm, err
}

func (o StartOptions) repair() *store.Repair {
	if !o.Repair && len(o.RepairCommand) == 0 {
		return nil
	}
	return &store.Repair{Command: o.RepairCommand}
}

// amend applies the options to a stopped VM's record.
func (o StartOptions) amend(r *store.Record) error {
	r.Repair = o.repair()
	if disk := &r.VM.Spec.Guest.RootDisk; !o.DiskSize.IsZero() {
		if o.DiskSize.Cmp(disk.Size) < 0 {
			return fmt.Errorf("a disk cannot shrink, and this one is already %s", &disk.Size)
		}
		disk.Size = o.DiskSize
	}
	requested := slices.Clone(o.Publish)
	for i := range requested {
		requested[i].Default()
	}
	local.Publish(r.VM, requested)
	return r.VM.Validate().ToAggregate()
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

// StopOptions are the options of [Client.Stop].
type StopOptions struct {
	// Force powers the VM off at once, without a guest shutdown.
	Force bool
}

// Stop shuts a VM down, keeps its disk, and returns it once it has stopped. If it was removed as it stopped, as by
// bellows run --rm, the result has only its name and a DeletionTimestamp.
func (c *Client) Stop(ctx context.Context, name string, o StopOptions) (vm *v1.VirtualMachine, err error) {
	c = c.pinned(name)
	if o.Force {
		err = c.host.Stop(ctx, name, true)
	} else {
		err = c.shutDown(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	vm, err = c.Get(ctx, name)
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrReplaced) {
		vm, err = &v1.VirtualMachine{TypeMeta: v1.TypeMeta(v1.KindVirtualMachine)}, nil
		vm.Name, vm.DeletionTimestamp = name, new(metav1.Now())
	}
	return vm, err
}

// shutDown stops a VM gracefully. It rejects a guest that is paused on full storage, which would only be powered off
// when the grace period expires.
func (c *Client) shutDown(ctx context.Context, name string) error {
	vm, err := c.host.Get(ctx, name)
	if err == nil && vm.Status.Reason() == runnerapi.ReasonStorageFull {
		return fmt.Errorf("VM %q cannot shut down: %s; free some space, or power it off with --force",
			name, format.Availability(vm))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for vm, err := range c.host.Watch(ctx, name) {
			if err != nil {
				return
			}
			if d := backend.Condition(vm, v1.ConditionDiskDegraded); d != nil && d.Reason == runnerapi.ReasonStorageFull {
				c.notes.Warn(d.Message + "; unless space is freed, the VM is powered off when its grace period expires")
				return
			}
		}
	}()
	return c.host.Stop(ctx, name, false)
}
