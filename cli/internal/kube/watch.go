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
)

const (
	retryInterval = 500 * time.Millisecond
	// maxRetries in a row outlast the restart of an API server.
	maxRetries = 60
)

// resource is a client for objects of type T.
type resource[T metav1.Object] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// follow yields an object, and again at each change, until it is deleted. API servers end
// watches as a matter of course, so it starts another, which repeats the latest state.
func follow[T metav1.Object](ctx context.Context, r resource[T], name string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		seen, failures := false, 0
		for {
			done, err := watchOnce(ctx, r, name, func(object T) bool {
				seen, failures = true, 0
				return yield(object, nil)
			})
			if done || seen && apierrors.IsNotFound(err) {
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

// watchOnce is done if the object was deleted or each returned false.
func watchOnce[T metav1.Object](
	ctx context.Context, r resource[T], name string, each func(T) bool,
) (done bool, err error) {
	// A watch for the very latest fails while the server's cache cannot tell that it has that.
	const anyVersion = "0"
	watcher, err := r.Watch(ctx, metav1.ListOptions{
		ResourceVersion: anyVersion, FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String(),
	})
	if err != nil {
		return false, err
	}
	defer watcher.Stop()
	// A watch says nothing about an object that is not there. Asking second leaves no gap.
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

// transient tells whether the same request may succeed later.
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
