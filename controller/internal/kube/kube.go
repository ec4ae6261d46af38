// Package kube has the conventions that all of Bellows's reconcilers follow when they read from a cache and write
// to the API server: detecting a stale cache, losing a race, recording an event and choosing when to run again.
package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/proto/wire"
)

// ErrStale means that the cache is behind the API server. The update that it is missing triggers another reconcile.
var ErrStale = errors.New("the cache is stale")

// Writes remembers a reconciler's writes until the cache shows them, so that no reconcile acts on the state from
// before an earlier one. Writes are grouped by the key of the reconcile that made them.
type Writes struct {
	mu       sync.Mutex
	versions map[types.NamespacedName]map[types.UID]string
}

// Record remembers the resource version of an object that was just written.
func (w *Writes) Record(key types.NamespacedName, o client.Object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.versions == nil {
		w.versions = map[types.NamespacedName]map[types.UID]string{}
	}
	if w.versions[key] == nil {
		w.versions[key] = map[types.UID]string{}
	}
	w.versions[key][o.GetUID()] = o.GetResourceVersion()
}

// Check returns ErrStale if any object in the cached lists is older than its last recorded write.
func (w *Writes) Check(key types.NamespacedName, cached ...client.ObjectList) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.versions[key] == nil {
		return nil
	}
	check := func(item runtime.Object) error {
		o := item.(client.Object)
		order, err := resourceversion.CompareResourceVersion(o.GetResourceVersion(), w.versions[key][o.GetUID()])
		if err == nil && order < 0 {
			return ErrStale
		}
		return nil
	}
	for _, list := range cached {
		if err := meta.EachListItem(list, check); err != nil {
			return err
		}
	}
	delete(w.versions, key)
	return nil
}

// IgnoreRace drops the error of a write to an object that has since been changed or deleted. That change
// triggers another reconcile.
func IgnoreRace(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

// Delete deletes an object if it still exists, and never a newer object of the same name.
func Delete(ctx context.Context, c client.Writer, o client.Object) error {
	return client.IgnoreNotFound(c.Delete(ctx, o, client.Preconditions{UID: new(o.GetUID())}))
}

// LockedPatch returns a merge patch that fails with a conflict if the object has changed since it was read.
func LockedPatch(before client.Object) client.Patch {
	return client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
}

// Event is a Kubernetes event as plain data, so that a pure function can return one.
type Event struct{ Type, Reason, Message string }

// Normal returns an event of type Normal.
func Normal(reason, format string, args ...any) Event {
	return Event{corev1.EventTypeNormal, reason, fmt.Sprintf(format, args...)}
}

// Warning returns an event of type Warning.
func Warning(reason, format string, args ...any) Event {
	return Event{corev1.EventTypeWarning, reason, fmt.Sprintf(format, args...)}
}

// Emit records the event on an object. The zero Event is not recorded.
func (e Event) Emit(recorder events.EventRecorder, regarding runtime.Object) {
	const maxNote = 1024 // The API's limit, in bytes.
	if e.Reason != "" {
		recorder.Eventf(regarding, nil, e.Type, e.Reason, e.Reason, "%s", wire.Truncate(e.Message, maxNote))
	}
}

// Earliest returns the earlier of two requeue times, where the zero time means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
