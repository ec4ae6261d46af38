package supervisor

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Replacement is all that a manifest says of a VM.
type Replacement struct {
	Labels      map[string]string     `json:"labels,omitempty"`
	Annotations map[string]string     `json:"annotations,omitempty"`
	Spec        v1.VirtualMachineSpec `json:"spec"`
}

// ReplacementBy returns the change that makes a VM like that one.
func ReplacementBy(vm *v1.VirtualMachine) Replacement {
	return Replacement{vm.Labels, vm.Annotations, vm.Spec}
}

// Apply makes the change.
func (r Replacement) Apply(vm *v1.VirtualMachine) error {
	ports := vm.Annotations[PortsAnnotation]
	vm.Labels, vm.Annotations, vm.Spec = maps.Clone(r.Labels), maps.Clone(r.Annotations), *r.Spec.DeepCopy()
	delete(vm.Annotations, PortsAnnotation)
	if ports != "" {
		metav1.SetMetaDataAnnotation(&vm.ObjectMeta, PortsAnnotation, ports)
	}
	return nil
}
