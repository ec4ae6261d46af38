package kube

import (
	"context"
	"iter"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func (c *Cluster) clientFor(f backend.Filter) *vmClient {
	if f.AllNamespaces {
		return c.allVMs
	}
	return c.vms
}

func (c *Cluster) list(ctx context.Context, f backend.Filter) (*v1.VirtualMachineList, error) {
	list, err := c.clientFor(f).List(ctx, metav1.ListOptions{LabelSelector: f.Selector().String()})
	if err != nil {
		return &v1.VirtualMachineList{}, c.explain(err)
	}
	for i := range list.Items {
		complete(&list.Items[i])
	}
	return list, nil
}

// List returns the VMs.
func (c *Cluster) List(ctx context.Context, f backend.Filter) ([]v1.VirtualMachine, error) {
	list, err := c.list(ctx, f)
	return list.Items, err
}

// WatchList yields all the VMs, and then their changes. When a watch ends it lists again.
func (c *Cluster) WatchList(ctx context.Context, f backend.Filter) iter.Seq2[[]backend.Event, error] {
	return func(yield func([]backend.Event, error) bool) {
		known, seen, failures := backend.Cache{}, false, 0
		for {
			done, err := c.followOnce(ctx, f, known, func(changes []backend.Event) bool {
				seen, failures = true, 0
				return yield(changes, nil)
			})
			if done {
				return
			}
			failures++
			if err == nil || seen && transient(err) && failures <= maxRetries {
				err = pause(ctx)
			}
			if err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// followOnce is done if each returned false.
func (c *Cluster) followOnce(
	ctx context.Context, f backend.Filter, known backend.Cache, each func([]backend.Event) bool,
) (done bool, err error) {
	list, err := c.list(ctx, f)
	if err != nil || !each(known.Replace(list.Items)) {
		return err == nil, err
	}
	watcher, err := c.clientFor(f).Watch(ctx,
		metav1.ListOptions{LabelSelector: f.Selector().String(), ResourceVersion: list.ResourceVersion})
	if err != nil {
		return false, err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		vm, ok := event.Object.(*v1.VirtualMachine)
		if !ok {
			return false, apierrors.FromObject(event.Object)
		}
		complete(vm)
		change := backend.Event{VM: vm, Gone: event.Type == watch.Deleted}
		known.Apply(change)
		if !each([]backend.Event{change}) {
			return true, nil
		}
	}
	return false, nil
}
