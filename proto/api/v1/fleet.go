package v1

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// EvictionStrategy says what an eviction does to a VM that cannot be migrated.
// +kubebuilder:validation:Enum=Block;Restart
type EvictionStrategy string

const (
	// EvictionBlock refuses the eviction, so that a drain waits.
	EvictionBlock EvictionStrategy = "Block"
	// EvictionRestart shuts the VM down cleanly. Its restart policy then boots it elsewhere.
	EvictionRestart EvictionStrategy = "Restart"
)

// ServiceClass sets a VM's priority when its node runs out of capacity.
// +kubebuilder:validation:Enum=Guaranteed;Standard;BestEffort
type ServiceClass string

const (
	// Guaranteed reserves its maximum size, and never waits for capacity.
	Guaranteed ServiceClass = "Guaranteed"
	// Standard reserves its current size, and requests more when it grows.
	Standard ServiceClass = "Standard"
	// BestEffort is shrunk, and then migrated, when a VM of a higher class needs its capacity.
	BestEffort ServiceClass = "BestEffort"
)

// Rank orders the classes, with BestEffort lowest.
func (c ServiceClass) Rank() int {
	return slices.Index([]ServiceClass{BestEffort, Standard, Guaranteed}, cmp.Or(c, Standard))
}

// Squeeze is a temporary cap on a best-effort VM's size.
type Squeeze struct {
	// Size is the cap.
	Size Size `json:"size"`
	// Node is where the capacity is needed. The cap does not apply on other nodes.
	Node string `json:"node"`
	// For is the namespace and name of the VM that needs the capacity.
	For string `json:"for"`
	// Time is when Size was last lowered.
	Time metav1.Time `json:"time"`
}

// Squeezed returns the cap that currently applies, or nil.
func (vm *VirtualMachine) Squeezed() *Squeeze {
	if s := vm.Status.Squeeze; s != nil && s.Node == vm.Status.Node && vm.Spec.ServiceClass == BestEffort {
		return s
	}
	return nil
}

// MayMoveUnasked reports whether the controller may migrate a VM to rebalance nodes.
func (vm *VirtualMachine) MayMoveUnasked() bool {
	if value, labelled := vm.Labels[LabelAutoMigration]; labelled {
		return value == "true"
	}
	return vm.Spec.ServiceClass == BestEffort
}

func (s *VirtualMachineSpec) validateFleet(p *field.Path) field.ErrorList {
	errs := slices.Concat(
		oneOf(p.Child("evictionStrategy"), cmp.Or(s.EvictionStrategy, EvictionBlock), EvictionBlock, EvictionRestart),
		oneOf(p.Child("serviceClass"), cmp.Or(s.ServiceClass, Standard), Guaranteed, Standard, BestEffort),
		between(p.Child("cpuBurst"), cmp.Or(s.CPUBurst, MinCPU), MinCPU, MaxCPU),
	)
	if name := s.PriorityClassName; name != "" && len(validation.IsDNS1123Subdomain(name)) > 0 {
		errs = append(errs, field.Invalid(p.Child("priorityClassName"), name, "must be the name of a PriorityClass"))
	}
	return errs
}
