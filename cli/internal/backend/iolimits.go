package backend

import (
	"cmp"

	"k8s.io/apimachinery/pkg/api/resource"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// IOLimitsChange is a change to a VM's limits. What is nil stays as it is, and zero is no limit.
type IOLimitsChange struct {
	DiskIOPS         *int64             `json:"diskIOPS,omitempty"`
	DiskBandwidth    *resource.Quantity `json:"diskBandwidth,omitempty"`
	IngressBandwidth *resource.Quantity `json:"ingressBandwidth,omitempty"`
	EgressBandwidth  *resource.Quantity `json:"egressBandwidth,omitempty"`
}

// Apply makes the change.
func (c IOLimitsChange) Apply(vm *v1.VirtualMachine) error {
	was := cmp.Or(vm.Spec.IOLimits, &v1.IOLimits{})
	bandwidth := func(asked, was *resource.Quantity) *resource.Quantity {
		if q := cmp.Or(asked, was); q != nil && !q.IsZero() {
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

// IOLimitsTo returns the change that gives a VM those limits, which may be nil, and no others.
func IOLimitsTo(l *v1.IOLimits) IOLimitsChange {
	l, none := cmp.Or(l, &v1.IOLimits{}), &resource.Quantity{}
	return IOLimitsChange{
		DiskIOPS: &l.DiskIOPS, DiskBandwidth: cmp.Or(l.DiskBandwidth, none),
		IngressBandwidth: cmp.Or(l.IngressBandwidth, none), EgressBandwidth: cmp.Or(l.EgressBandwidth, none),
	}
}
