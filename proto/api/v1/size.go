package v1

import (
	"fmt"
	"regexp"
	"strings"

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

var (
	looseSize = regexp.MustCompile(`(?i)^\s*([0-9.]+)\s*([kmgt])i?b?\s*$`)
	// Parsing a quantity takes time that grows with its exponent.
	hugeExponent = regexp.MustCompile(`[eE][-+]?[0-9]{3,}`)
)

// ParseQuantity reads a Kubernetes quantity. Its error suggests the right spelling.
func ParseQuantity(text string) (resource.Quantity, error) {
	if !hugeExponent.MatchString(text) {
		if q, err := resource.ParseQuantity(text); err == nil {
			return q, nil
		}
	}
	if m := looseSize.FindStringSubmatch(text); m != nil {
		return resource.Quantity{}, fmt.Errorf("%q is not a quantity; did you mean %s%si?", text, m[1], strings.ToUpper(m[2]))
	}
	return resource.Quantity{}, fmt.Errorf("%q is not a quantity such as 512Mi or 2Gi", text)
}

// Quantity returns b in the API's type.
func Quantity(b units.Bytes) resource.Quantity {
	return *resource.NewQuantity(int64(b), resource.BinarySI)
}

// Fit returns a valid policy's settings as they are valid for a guest: within its bounds, and
// in whole slots. Memory is rounded into the policy's bounds, or up if no slot lies between them.
func (a *Autoscaling) Fit(g *Guest) *Autoscaling {
	fit := a.DeepCopy()
	for _, bound := range []*CPU{&fit.CPU.Min, &fit.CPU.Max} {
		if *bound != 0 {
			*bound = min(max(*bound, g.CPUs.Min), g.CPUs.Max)
		}
	}
	fit.CPU.Step = min(fit.CPU.Step, g.CPUs.Max)

	slot, least, most := g.Memory(1), g.Memory(g.MemorySlots.Min), g.Memory(g.MemorySlots.Max)
	if q := fit.Memory.Min; q != nil {
		least = min(max(units.Bytes(q.Value()).RoundUp(slot), least), most)
		*q = Quantity(least)
	}
	if q := fit.Memory.Max; q != nil {
		*q = Quantity(min(max(units.Bytes(q.Value()).RoundDown(slot), least), most))
	}
	if q := fit.Memory.Headroom; q != nil {
		*q = Quantity(min(units.Bytes(q.Value()).RoundUp(slot), most))
	}
	return fit
}

// Fit returns the nearest size that a guest can have, with memory rounded up.
func (s Size) Fit(g *Guest) Size {
	memory := min(max(s.Bytes().RoundUp(g.Memory(1)), g.Memory(g.MemorySlots.Min)), g.Memory(g.MemorySlots.Max))
	return Size{CPUs: min(max(s.CPUs, g.CPUs.Min), g.CPUs.Max), Memory: Quantity(memory)}
}
