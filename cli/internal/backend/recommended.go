package backend

import (
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

type object = map[string]any

// RecommendedPatch returns a merge patch that gives a VM, whose defaults are filled in, the sizes
// that are recommended. It names the VM, as Kustomize wants.
//
// The guest's own bounds are fixed after creation, so those of autoscaling take Min and Max, in
// the form that the VM uses. A VM without settings of its own gets none: they would turn
// autoscaling on, or take it out of a policy's hands.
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
		if err := (AutoscalingChange{Min: Bound{r.Min.CPUs, &r.Min.Memory}, Max: Bound{r.Max.CPUs, &r.Max.Memory}}).annotate(
			changed); err != nil {
			return nil, err
		}
		metadata["annotations"] = object{v1.AnnotationBounds: changed.Annotations[v1.AnnotationBounds]}
	}
	return object{
		"apiVersion": v1.GroupVersion.String(), "kind": v1.KindVirtualMachine, "metadata": metadata, "spec": spec,
	}, nil
}
