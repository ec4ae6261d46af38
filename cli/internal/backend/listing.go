package backend

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Filter selects VMs. The zero Filter is all those of the backend's namespace.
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

// Key names a VM among those of all namespaces.
type Key struct{ Namespace, Name string }

// KeyOf returns a VM's.
func KeyOf(vm *v1.VirtualMachine) Key { return Key{vm.Namespace, vm.Name} }

// Event is a VM that is new or different, or that is gone or no longer selected.
type Event struct {
	VM   *v1.VirtualMachine
	Gone bool
}

// Cache is the VMs as they were last seen.
type Cache map[Key]*v1.VirtualMachine

// Apply notes changes.
func (k Cache) Apply(changes ...Event) {
	for _, c := range changes {
		k[KeyOf(c.VM)] = c.VM
		if c.Gone {
			delete(k, KeyOf(c.VM))
		}
	}
}

// Replace notes a whole list, and returns how it differs.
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
