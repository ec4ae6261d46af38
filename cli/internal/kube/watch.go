package kube

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const (
	retryInterval = 500 * time.Millisecond
	// maxRetries consecutive failures are enough to outlast an API server restart.
	maxRetries = 60
)

// resource is a client for objects of type T.
type resource[T metav1.Object] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// rewatch yields what watchOnce passes to each, and calls it again until it reports done: API servers close watches
// routinely. After the first value, it also retries transient errors.
func rewatch[T any](ctx context.Context, watchOnce func(each func(T) bool) (done bool, err error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		seen, failures := false, 0
		for {
			done, err := watchOnce(func(value T) bool {
				seen, failures = true, 0
				return yield(value, nil)
			})
			if done {
				return
			}
			failures++
			if err == nil || seen && transient(err) && failures <= maxRetries {
				err = pause(ctx)
			}
			if err != nil {
				var none T
				yield(none, err)
				return
			}
		}
	}
}

// follow yields an object, and again at each change, until it is deleted. A restarted watch repeats the latest state.
func follow[T metav1.Object](ctx context.Context, r resource[T], name string) iter.Seq2[T, error] {
	seen := false
	return rewatch(ctx, func(each func(T) bool) (bool, error) {
		done, err := watchOnce(ctx, r, name, func(object T) bool {
			seen = true
			return each(object)
		})
		return done || seen && apierrors.IsNotFound(err), err
	})
}

// watchOnce is done if the object was deleted or each returned false.
func watchOnce[T metav1.Object](
	ctx context.Context, r resource[T], name string, each func(T) bool,
) (done bool, err error) {
	// A watch from the most recent version fails while the server cannot confirm that its cache is current.
	const anyVersion = "0"
	watcher, err := r.Watch(ctx, metav1.ListOptions{
		ResourceVersion: anyVersion, FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String(),
	})
	if err != nil {
		return false, err
	}
	defer watcher.Stop()
	// A watch is silent about a missing object. Getting it after the watch has started leaves no gap.
	first, err := r.Get(ctx, name, metav1.GetOptions{})
	if err != nil || !each(first) {
		return err == nil, err
	}
	known := func(object T) bool {
		order, err := resourceversion.CompareResourceVersion(object.GetResourceVersion(), first.GetResourceVersion())
		return err == nil && order <= 0
	}
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(T)
		switch {
		case !ok:
			return false, apierrors.FromObject(event.Object)
		case known(object):
		case event.Type == watch.Deleted || !each(object):
			return true, nil
		}
	}
	return false, nil
}

// transient reports whether the same request may succeed later.
func transient(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return true
	}
	code := status.ErrStatus.Code
	return code >= http.StatusInternalServerError || code == http.StatusGone || code == http.StatusTooManyRequests
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(retryInterval):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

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
	known := backend.Cache{}
	return rewatch(ctx, func(each func([]backend.Event) bool) (done bool, err error) {
		list, err := c.list(ctx, f)
		if err != nil || !each(known.Replace(list.Items)) {
			return err == nil, err
		}
		options := metav1.ListOptions{LabelSelector: f.Selector().String(), ResourceVersion: list.ResourceVersion}
		watcher, err := c.clientFor(f).Watch(ctx, options)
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
	})
}
