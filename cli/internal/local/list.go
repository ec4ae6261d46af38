package local

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/store"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// followInterval is the time between lists. No one process knows of every VM.
const followInterval = 250 * time.Millisecond

// List returns the VMs that can be read, and an error for those that cannot.
func (h Host) List(ctx context.Context, f backend.Filter) ([]v1.VirtualMachine, error) {
	dirs, failed := store.ListVMs(h.Home)
	var vms []v1.VirtualMachine
	for _, dir := range dirs {
		if vm, err := h.Get(ctx, dir.Name()); err != nil {
			if _, gone := store.FindVM(h.Home, dir.Name()); gone == nil {
				failed = errors.Join(failed, err)
			}
		} else if f.Selector().Matches(labels.Set(vm.Labels)) {
			vms = append(vms, *vm)
		}
	}
	return vms, failed
}

// WatchList yields all the VMs that can be read, and then their changes.
func (h Host) WatchList(ctx context.Context, f backend.Filter) iter.Seq2[[]backend.Event, error] {
	return func(yield func([]backend.Event, error) bool) {
		known := backend.Cache{}
		for first := true; ctx.Err() == nil; first = false {
			vms, err := h.List(ctx, f)
			if ctx.Err() != nil || first && err != nil && len(vms) == 0 {
				yield(nil, cmp.Or(context.Cause(ctx), err))
				return
			}
			if changes := known.Replace(vms); (first || len(changes) > 0) && !yield(changes, nil) {
				return
			}
			select {
			case <-ctx.Done():
			case <-time.After(followInterval):
			}
		}
		yield(nil, context.Cause(ctx))
	}
}
