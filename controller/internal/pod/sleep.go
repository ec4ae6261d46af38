package pod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// What the runner needs while there is no QEMU.
const (
	asleepCPU    units.MilliCPU = 10
	asleepMemory                = 48 * units.MiB
)

// asleep returns the resources of a new pod for a VM that sleeps.
func asleep(vm *v1.VirtualMachine, awake corev1.ResourceRequirements) corev1.ResourceRequirements {
	var reserved runnerapi.Size
	if s := vm.Status.Sleep; s != nil && s.Reserved != nil {
		reserved = translate.RunnerSize(*s.Reserved)
	}
	return reserving(vm, awake, reserved)
}

// reserving returns resources with the requests for that size or, if it is zero, for the runner alone. The
// limits stay, so that the guest can run at once, and its growth needs only an entry in the kubelet's ledger.
func reserving(
	vm *v1.VirtualMachine, awake corev1.ResourceRequirements, size runnerapi.Size,
) corev1.ResourceRequirements {
	r, floor := *awake.DeepCopy(), vm.Spec.PodResources.Requests
	if size != (runnerapi.Size{}) {
		r.Requests = Resources(vm, awake, size, false).Requests
	} else if vm.Spec.ServiceClass != v1.Guaranteed {
		r.Requests[corev1.ResourceCPU], r.Requests[corev1.ResourceMemory] = most(cpu(asleepCPU),
			*floor.Cpu()), most(v1.Quantity(asleepMemory), *floor.Memory())
	}
	return r
}

// SuspendedStep is the next step for a VM that sleeps.
type SuspendedStep struct {
	// Resources, unless nil, is what the runner's container must be changed to.
	Resources *corev1.ResourceRequirements
	// Admit means that the pod has room for the size that the VM had.
	Admit bool
	// Reserved means that it has room for the least that the VM can wake with, and will keep that.
	Reserved bool
}

// PlanSuspended decides the next step for a VM that sleeps.
func PlanSuspended(vm *v1.VirtualMachine, p *corev1.Pod, s runnerapi.Sleep) (plan SuspendedStep) {
	l := readLedger(vm, p)
	goal := l.resources(s.WakeSize, false)
	lacks := func(r corev1.ResourceRequirements) bool {
		return slices.ContainsFunc(resizable, func(name corev1.ResourceName) bool { return !l.holds(r, name) })
	}
	var kept runnerapi.Size
	if vm.Spec.Sleep.Reserves() || s.Reserved {
		kept = s.MinWakeSize
	}
	plan.Reserved = vm.Spec.Sleep.Reserves() && kept != (runnerapi.Size{}) && !lacks(l.resources(kept, false))
	plan.Admit = s.WakeReason != "" && !lacks(goal)
	if s.WakeReason == "" {
		// Limits that are higher stay too, as a change of them would only keep the kubelet busy.
		goal = reserving(vm, goal, kept)
		for _, name := range resizable {
			if limit, limited := l.asked.Limits[name]; limited {
				goal.Limits[name] = most(goal.Limits[name], limit)
			}
		}
	}
	// The status is from before a release. After a growth it would pass for the kubelet's consent.
	stale := func(name corev1.ResourceName) bool { return !l.asks(goal, name) && !requests(l.asked, l.actual, name) }
	if !plan.Admit && !slices.ContainsFunc(resizable, stale) && !equality.Semantic.DeepEqual(goal, l.asked) {
		plan.Resources = &goal
	}
	return plan
}
