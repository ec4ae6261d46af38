package reconcile

import (
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var errStale = errors.New("the cache is behind")

// writes remembers what the controller has written until the cache shows it, so that no
// pass acts on a state from before an earlier pass.
type writes struct {
	mu       sync.Mutex
	versions map[types.NamespacedName]map[types.UID]string
}

// note records a write to one of a VM's objects.
func (w *writes) note(vm types.NamespacedName, o client.Object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.versions == nil {
		w.versions = map[types.NamespacedName]map[types.UID]string{}
	}
	if w.versions[vm] == nil {
		w.versions[vm] = map[types.UID]string{}
	}
	w.versions[vm][o.GetUID()] = o.GetResourceVersion()
}

// check fails if any of a VM's objects is older than its last write.
func (w *writes) check(vm types.NamespacedName, cached []client.Object) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, o := range cached {
		if order, err := resourceversion.CompareResourceVersion(o.GetResourceVersion(),
			w.versions[vm][o.GetUID()]); err == nil && order < 0 {
			return errStale
		}
	}
	delete(w.versions, vm)
	return nil
}
