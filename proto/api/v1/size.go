package v1

import (
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/proto/units"
)

// Size is an amount of CPU and memory.
type Size struct {
	// CPUs is in cores.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	CPUs CPU `json:"cpus,omitempty"`
	// Memory is in bytes.
	Memory resource.Quantity `json:"memory"`
}

// Bytes returns the memory.
func (s Size) Bytes() units.Bytes { return units.Bytes(s.Memory.Value()) }

// Equal reports whether two sizes are the same, however they are written.
func (s Size) Equal(o Size) bool { return s.CPUs == o.CPUs && s.Bytes() == o.Bytes() }

// Size returns the size that the spec asks for.
func (g *Guest) Size() Size {
	return Size{CPUs: g.CPUs.Use, Memory: Quantity(g.Memory(g.MemorySlots.Use))}
}

// OwnSize returns a defaulted VM's size before any squeeze or autoscaling: that of its spec, or a policy's override.
func (vm *VirtualMachine) OwnSize() Size {
	spec := vm.Spec.Guest.Size()
	if p := vm.Status.Policy; p != nil && p.Size != nil && p.SpecSize != nil && p.SpecSize.Equal(spec) {
		return *p.Size
	}
	return spec
}
