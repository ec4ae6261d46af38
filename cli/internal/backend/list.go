package backend

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Filter selects VMs. The zero Filter selects all VMs in the backend's namespace.
type Filter struct {
	Labels        labels.Selector
	AllNamespaces bool
}

// Selector is never nil.
func (f Filter) Selector() labels.Selector {
	if f.Labels == nil {
		return labels.Everything()
	}
	return f.Labels
}

// Key identifies a VM across namespaces.
type Key struct{ Namespace, Name string }

// KeyOf returns a VM's key.
func KeyOf(vm *v1.VirtualMachine) Key { return Key{vm.Namespace, vm.Name} }

// Event reports a VM that was added or changed, or (Gone) that was deleted or no longer matches the filter.
type Event struct {
	VM   *v1.VirtualMachine
	Gone bool
}

// Cache holds the last seen state of each VM.
type Cache map[Key]*v1.VirtualMachine

// Apply updates the cache.
func (k Cache) Apply(changes ...Event) {
	for _, c := range changes {
		k[KeyOf(c.VM)] = c.VM
		if c.Gone {
			delete(k, KeyOf(c.VM))
		}
	}
}

// Replace replaces the cache's contents with a full list, and returns the differences.
func (k Cache) Replace(vms []v1.VirtualMachine) (changes []Event) {
	gone := maps.Clone(k)
	for i := range vms {
		vm := &vms[i]
		delete(gone, KeyOf(vm))
		if !equality.Semantic.DeepEqual(k[KeyOf(vm)], vm) {
			changes = append(changes, Event{VM: vm})
		}
	}
	for _, vm := range gone.Sorted() {
		changes = append(changes, Event{vm, true})
	}
	k.Apply(changes...)
	return changes
}

// Sorted returns the VMs by namespace and name.
func (k Cache) Sorted() []*v1.VirtualMachine {
	return slices.SortedFunc(maps.Values(k), func(a, b *v1.VirtualMachine) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}
