package backend

import (
	"cmp"
	"encoding/json"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// Change is an edit to a VM's spec. Both backends apply the same edits, so a command has the same effect on
// one host as in a cluster. The JSON form of each change is part of the supervisor's protocol.
type Change interface {
	Apply(*v1.VirtualMachine) error
}

// SizeChange resizes a VM. A zero leaves that resource unchanged.
type SizeChange struct {
	CPUs        v1.CPU `json:"cpus,omitempty"`
	MemorySlots int32  `json:"memorySlots,omitempty"`
}

// Apply implements Change.
func (s SizeChange) Apply(vm *v1.VirtualMachine) error {
	g := &vm.Spec.Guest
	g.CPUs.Use, g.MemorySlots.Use = cmp.Or(s.CPUs, g.CPUs.Use), cmp.Or(s.MemorySlots, g.MemorySlots.Use)
	return nil
}

// AutoscalingChange turns autoscaling off, or on with optional new bounds.
type AutoscalingChange struct {
	Off bool `json:"off,omitempty"`
	// A zero leaves that bound unchanged.
	Min Bound `json:"min,omitzero"`
	Max Bound `json:"max,omitzero"`
}

// Bound is a minimum or maximum size, in the JSON form of NeonVM's annotation.
type Bound struct {
	CPU    v1.CPU             `json:"cpu,omitempty"`
	Memory *resource.Quantity `json:"mem,omitempty"`
}

func (s Bound) or(old Bound) Bound {
	return Bound{CPU: cmp.Or(s.CPU, old.CPU), Memory: cmp.Or(s.Memory, old.Memory)}
}

// Apply edits the VM's spec, or NeonVM's label and annotation if the VM uses those. When autoscaling is turned off, the
// VM keeps its current size.
func (a AutoscalingChange) Apply(vm *v1.VirtualMachine) error {
	if g, s := &vm.Spec.Guest, &vm.Status; a.Off && s.Autoscaling != nil && s.Resources != nil {
		memory := units.Bytes(max(s.Resources.Memory.Requested.Value(), s.Resources.Memory.Plugged.Value()))
		g.CPUs.Use = s.Resources.CPU.Requested
		g.MemorySlots.Use = min(int32(memory.RoundUp(g.Memory(1))/g.Memory(1)), g.MemorySlots.Max)
	}
	if _, labelled := vm.Labels[v1.LabelAutoscaling]; labelled && vm.Spec.Autoscaling == nil {
		return a.annotate(vm)
	}
	policy := vm.Status.Policy
	if a.Off && vm.Spec.Autoscaling == nil && policy == nil {
		return nil
	}
	// A VM's own settings replace the policy's entirely, so start from a copy of the policy's.
	if vm.Spec.Autoscaling == nil && policy != nil {
		vm.Spec.Autoscaling = policy.Autoscaling.DeepCopy()
	}
	spec := cmp.Or(vm.Spec.Autoscaling, &v1.Autoscaling{})
	vm.Spec.Autoscaling, spec.Enabled = spec, nil
	if a.Off {
		spec.Enabled = new(false)
	}
	least, most := a.Min.or(Bound{spec.CPU.Min, spec.Memory.Min}), a.Max.or(Bound{spec.CPU.Max, spec.Memory.Max})
	spec.CPU.Min, spec.Memory.Min, spec.CPU.Max, spec.Memory.Max = least.CPU, least.Memory, most.CPU, most.Memory
	return nil
}

func (a AutoscalingChange) annotate(vm *v1.VirtualMachine) error {
	vm.Labels[v1.LabelAutoscaling] = "true"
	if a.Off {
		vm.Labels[v1.LabelAutoscaling] = "false"
	}
	if a.Min == (Bound{}) && a.Max == (Bound{}) {
		return nil
	}
	var bounds struct {
		Min Bound `json:"min"`
		Max Bound `json:"max"`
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

// SleepChange requests a suspend or resume, or sets the idle timeout. Empty fields are unchanged.
type SleepChange struct {
	Request   v1.SleepRequest `json:"request,omitempty"`
	RequestID string          `json:"requestID,omitempty"`
	// AfterIdle is zero for never.
	AfterIdle *metav1.Duration `json:"afterIdle,omitempty"`
}

// Apply implements Change.
func (s SleepChange) Apply(vm *v1.VirtualMachine) error {
	spec := cmp.Or(vm.Spec.Sleep, &v1.Sleep{})
	vm.Spec.Sleep = spec
	if s.Request != "" {
		spec.Request, spec.RequestID = s.Request, s.RequestID
	}
	spec.AfterIdle = cmp.Or(s.AfterIdle, spec.AfterIdle)
	if spec.AfterIdle != nil && spec.AfterIdle.Duration == 0 {
		spec.AfterIdle = nil
	}
	return nil
}

// IOLimitsChange changes a VM's I/O limits. A nil field is unchanged, and zero removes the limit.
type IOLimitsChange struct {
	DiskIOPS         *int64             `json:"diskIOPS,omitempty"`
	DiskBandwidth    *resource.Quantity `json:"diskBandwidth,omitempty"`
	IngressBandwidth *resource.Quantity `json:"ingressBandwidth,omitempty"`
	EgressBandwidth  *resource.Quantity `json:"egressBandwidth,omitempty"`
}

// Apply implements Change.
func (c IOLimitsChange) Apply(vm *v1.VirtualMachine) error {
	was := cmp.Or(vm.Spec.IOLimits, &v1.IOLimits{})
	bandwidth := func(requested, was *resource.Quantity) *resource.Quantity {
		if q := cmp.Or(requested, was); q != nil && !q.IsZero() {
			return q
		}
		return nil
	}
	vm.Spec.IOLimits = &v1.IOLimits{
		DiskIOPS:         *cmp.Or(c.DiskIOPS, &was.DiskIOPS),
		DiskBandwidth:    bandwidth(c.DiskBandwidth, was.DiskBandwidth),
		IngressBandwidth: bandwidth(c.IngressBandwidth, was.IngressBandwidth),
		EgressBandwidth:  bandwidth(c.EgressBandwidth, was.EgressBandwidth),
	}
	if *vm.Spec.IOLimits == (v1.IOLimits{}) {
		vm.Spec.IOLimits = nil
	}
	return nil
}

// IOLimitsTo returns the change that replaces all of a VM's limits with l, which may be nil.
func IOLimitsTo(l *v1.IOLimits) IOLimitsChange {
	l, none := cmp.Or(l, &v1.IOLimits{}), &resource.Quantity{}
	return IOLimitsChange{
		DiskIOPS: &l.DiskIOPS, DiskBandwidth: cmp.Or(l.DiskBandwidth, none),
		IngressBandwidth: cmp.Or(l.IngressBandwidth, none), EgressBandwidth: cmp.Or(l.EgressBandwidth, none),
	}
}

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
