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

// ServiceClass says which VM gives way when a node is short of room.
// +kubebuilder:validation:Enum=Guaranteed;Standard;BestEffort
type ServiceClass string

const (
	// Guaranteed has its maximum reserved, and never waits for room.
	Guaranteed ServiceClass = "Guaranteed"
	// Standard has its size reserved, and asks for more when it grows.
	Standard ServiceClass = "Standard"
	// BestEffort is shrunk, and then moved, when a VM of a higher class needs its room.
	BestEffort ServiceClass = "BestEffort"
)

// Rank orders the classes, with BestEffort lowest.
func (c ServiceClass) Rank() int {
	return slices.Index([]ServiceClass{BestEffort, Standard, Guaranteed}, cmp.Or(c, Standard))
}

// Squeeze holds a best-effort VM below its own size.
type Squeeze struct {
	// Size is the most that the VM has meanwhile.
	Size Size `json:"size"`
	// Node is where the room is needed. On any other the squeeze has no effect.
	Node string `json:"node"`
	// For is the namespace and name of the VM that needs the room.
	For string `json:"for"`
	// Time is when Size was last lowered.
	Time metav1.Time `json:"time"`
}

// Squeezed returns the squeeze that is in force, if there is one.
func (vm *VirtualMachine) Squeezed() *Squeeze {
	if s := vm.Status.Squeeze; s != nil && s.Node == vm.Status.Node && vm.Spec.ServiceClass == BestEffort {
		return s
	}
	return nil
}

// MayMoveUnasked reports whether the fleet may move a VM to even out the load of its nodes.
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
