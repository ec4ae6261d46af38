// Package change holds the edits that commands make to a VM, so that they are the same on
// one host as in a cluster.
package change

import (
	"cmp"
	"encoding/json"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// Autoscaling turns autoscaling on, with any new bounds, or off.
type Autoscaling struct {
	Off bool `json:"off,omitempty"`
	// A zero leaves that bound as it is.
	Min Size `json:"min,omitzero"`
	Max Size `json:"max,omitzero"`
}

// Size is a bound, in the form of NeonVM's annotation.
type Size struct {
	CPU    v1.CPU             `json:"cpu,omitempty"`
	Memory *resource.Quantity `json:"mem,omitempty"`
}

func (s Size) or(old Size) Size {
	return Size{CPU: cmp.Or(s.CPU, old.CPU), Memory: cmp.Or(s.Memory, old.Memory)}
}

// Apply makes the change in the form that the VM uses: its spec, or NeonVM's label and
// annotation. A VM that stops scaling itself keeps the size that it has.
func (a Autoscaling) Apply(vm *v1.VirtualMachine) error {
	if g, s := &vm.Spec.Guest, &vm.Status; a.Off && s.Autoscaling != nil && s.Resources != nil {
		memory := units.Bytes(max(s.Resources.Memory.Requested.Value(), s.Resources.Memory.Plugged.Value()))
		g.CPUs.Use, g.MemorySlots.Use = s.Resources.CPU.Requested, min(int32(memory.RoundUp(g.Memory(1))/g.Memory(1)),
			g.MemorySlots.Max)
	}
	if _, labelled := vm.Labels[v1.LabelAutoscaling]; labelled && vm.Spec.Autoscaling == nil {
		return a.annotate(vm)
	}
	policy := vm.Status.Policy
	if a.Off && vm.Spec.Autoscaling == nil && policy == nil {
		return nil
	}
	// A VM's own settings replace a policy's as a whole, so they start from those.
	if vm.Spec.Autoscaling == nil && policy != nil {
		vm.Spec.Autoscaling = policy.Autoscaling.DeepCopy()
	}
	spec := cmp.Or(vm.Spec.Autoscaling, &v1.Autoscaling{})
	vm.Spec.Autoscaling, spec.Enabled = spec, nil
	if a.Off {
		spec.Enabled = new(false)
	}
	least, most := a.Min.or(Size{spec.CPU.Min, spec.Memory.Min}), a.Max.or(Size{spec.CPU.Max, spec.Memory.Max})
	spec.CPU.Min, spec.Memory.Min, spec.CPU.Max, spec.Memory.Max = least.CPU, least.Memory, most.CPU, most.Memory
	return nil
}

func (a Autoscaling) annotate(vm *v1.VirtualMachine) error {
	vm.Labels[v1.LabelAutoscaling] = "true"
	if a.Off {
		vm.Labels[v1.LabelAutoscaling] = "false"
	}
	if a.Min == (Size{}) && a.Max == (Size{}) {
		return nil
	}
	var bounds struct {
		Min Size `json:"min"`
		Max Size `json:"max"`
	}
	if old, given := vm.Annotations[v1.AnnotationBounds]; given {
		if err := json.Unmarshal([]byte(old), &bounds); err != nil {
			return err
		}
	}
	bounds.Min, bounds.Max = a.Min.or(bounds.Min), a.Max.or(bounds.Max)
	text, err := json.Marshal(bounds)
	metav1.SetMetaDataAnnotation(&vm.ObjectMeta, v1.AnnotationBounds, string(text))
	return err
}
