package translate

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// RunnerLimits returns valid limits, which may be nil, in the runner's terms.
func RunnerLimits(l *v1.IOLimits) runnerapi.IOLimits {
	if l == nil {
		return runnerapi.IOLimits{}
	}
	bytes := func(q *resource.Quantity) units.Bytes {
		if q == nil {
			return 0
		}
		return units.Bytes(q.Value())
	}
	return runnerapi.IOLimits{
		Disk:    runnerapi.DiskLimits{IOPS: l.DiskIOPS, Bandwidth: bytes(l.DiskBandwidth)},
		Network: runnerapi.NetworkLimits{Ingress: bytes(l.IngressBandwidth), Egress: bytes(l.EgressBandwidth)},
	}
}

func apiLimits(l runnerapi.IOLimits) *v1.IOLimits {
	if l == (runnerapi.IOLimits{}) {
		return nil
	}
	quantity := func(b units.Bytes) *resource.Quantity {
		if b == 0 {
			return nil
		}
		// Show 100M as the user wrote it.
		if b%units.MiB != 0 && b%1000 == 0 {
			return resource.NewQuantity(int64(b), resource.DecimalSI)
		}
		return new(v1.Quantity(b))
	}
	return &v1.IOLimits{
		DiskIOPS: l.Disk.IOPS, DiskBandwidth: quantity(l.Disk.Bandwidth),
		IngressBandwidth: quantity(l.Network.Ingress), EgressBandwidth: quantity(l.Network.Egress),
	}
}

// limitsStatus is for a live VM. Its condition refers only to the current spec.
func limitsStatus(vm *v1.VirtualMachine, e *runnerapi.IOLimitsStatus, now metav1.Time) {
	var failure *runnerapi.Problem
	asked := RunnerLimits(vm.Spec.IOLimits)
	vm.Status.IOLimits = nil
	if e != nil {
		vm.Status.IOLimits = apiLimits(e.Applied)
	}
	if e != nil && e.Requested == asked {
		failure = e.Failure
	} else if e == nil && asked != (runnerapi.IOLimits{}) {
		failure = &runnerapi.Problem{
			Reason:  v1.ReasonRunnerTooOld,
			Message: "the VM's runner is too old to enforce I/O limits: migrate or restart the VM",
		}
	}
	Condition(vm, v1.ConditionIOLimitsNotEnforced, failure, now)
	if c := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionIOLimitsNotEnforced); c != nil {
		c.ObservedGeneration = vm.Generation
	}
}
