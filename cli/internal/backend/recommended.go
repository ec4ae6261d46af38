package backend

import (
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

type object = map[string]any

// RecommendedPatch returns a merge patch that sets a defaulted VM to the recommended sizes. It includes the VM's name,
// which Kustomize requires.
//
// The guest's bounds are immutable, so Min and Max go to the autoscaling bounds, in whichever form the VM uses. A VM
// without its own autoscaling settings gets none: they would turn autoscaling on, or override a policy.
func RecommendedPatch(vm *v1.VirtualMachine, r *v1.RecommendedSizes) (map[string]any, error) {
	g := &vm.Spec.Guest
	slots := r.Start.Bytes() / max(g.Memory(1), units.Bytes(1))
	metadata := object{"name": vm.Name, "namespace": vm.Namespace}
	spec := object{"guest": object{"cpus": object{"use": r.Start.CPUs}, "memorySlots": object{"use": int32(slots)}}}
	switch {
	case !vm.ChoosesAutoscaling() || vm.AutoscalingSettings() == nil:
	case vm.Spec.Autoscaling != nil:
		spec["autoscaling"] = object{
			"cpu": object{"min": r.Min.CPUs, "max": r.Max.CPUs}, "memory": object{"min": &r.Min.Memory, "max": &r.Max.Memory},
		}
	default:
		changed := vm.DeepCopy()
		bounds := AutoscalingChange{Min: Bound{r.Min.CPUs, &r.Min.Memory}, Max: Bound{r.Max.CPUs, &r.Max.Memory}}
		if err := bounds.annotate(changed); err != nil {
			return nil, err
		}
		metadata["annotations"] = object{v1.AnnotationBounds: changed.Annotations[v1.AnnotationBounds]}
	}
	return object{
		"apiVersion": v1.GroupVersion.String(), "kind": v1.KindVirtualMachine, "metadata": metadata, "spec": spec,
	}, nil
}
