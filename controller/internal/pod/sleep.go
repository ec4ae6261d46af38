package pod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// What the runner needs while there is no QEMU.
const (
	asleepCPU    units.MilliCPU = 10
	asleepMemory                = 48 * units.MiB
)

// asleep returns the resources of a VM with the requests of its runner alone. The limits stay, so
// that waking needs only an entry in the kubelet's ledger, which is the quicker half of a resize.
func asleep(vm *v1.VirtualMachine, awake corev1.ResourceRequirements) corev1.ResourceRequirements {
	r, floor := *awake.DeepCopy(), vm.Spec.PodResources.Requests
	if vm.Spec.ServiceClass != v1.Guaranteed {
		r.Requests[corev1.ResourceCPU], r.Requests[corev1.ResourceMemory] = most(cpu(asleepCPU), *floor.Cpu()), most(v1.Quantity(asleepMemory), *floor.Memory())
	}
	return r
}

// PlanSleep decides the next step for a VM that sleeps: what its container must be changed to,
// unless nil, and whether it has the room to wake in.
func PlanSleep(vm *v1.VirtualMachine, p *corev1.Pod, s runnerapi.Sleep) (next *corev1.ResourceRequirements, admit bool) {
	l := readLedger(vm, p)
	goal := l.resources(s.WakeSize, false)
	lacks := func(name corev1.ResourceName) bool { return !l.holds(goal, name) }
	// The status is from before a release. After a growth it would pass for the kubelet's consent.
	stale := func(name corev1.ResourceName) bool { return !l.asks(goal, name) && !requests(l.asked, l.actual, name) }
	switch {
	case s.Waking == "":
		// Limits that are higher stay too, as a change of them would only keep the kubelet busy.
		goal = asleep(vm, goal)
		for _, name := range resizable {
			if limit, limited := l.asked.Limits[name]; limited {
				goal.Limits[name] = most(goal.Limits[name], limit)
			}
		}
	case !slices.ContainsFunc(resizable, lacks):
		return nil, true
	case slices.ContainsFunc(resizable, stale):
		return nil, false
	}
	if equality.Semantic.DeepEqual(goal, l.asked) {
		return nil, false
	}
	return &goal, false
}
