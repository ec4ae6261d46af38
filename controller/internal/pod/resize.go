package pod

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Goal is the size that a VM should have.
type Goal struct {
	Size      runnerapi.Size
	Revision  int64
	Migrating bool
}

// ResizeStep is the next step towards a Goal. The pod's reservation is never below what the
// guest has: it grows first, and shrinks last.
type ResizeStep struct {
	// Size and Revision are what the runner may be told.
	Size     runnerapi.Size
	Revision int64
	// Waiting means that Size is less than the goal, until the pod has grown.
	Waiting bool
	// Settled means that the runner has acted on Size to the end.
	Settled bool
	// Resources, unless nil, is what the runner's container must be changed to.
	Resources *corev1.ResourceRequirements
}

// PlanResize decides the next step for a VM whose runner observes that.
func PlanResize(vm *v1.VirtualMachine, p *corev1.Pod, observed runnerapi.Resources, goal Goal) ResizeStep {
	l := readLedger(vm, p)
	has := cmp.Or(observed.Requested, Usage(p))

	plan := ResizeStep{Size: goal.Size, Revision: goal.Revision}
	needed := l.resources(goal.Size, false)
	if goal.Size.CPU > has.CPU && !l.holds(needed, corev1.ResourceCPU) {
		plan.Size.CPU = has.CPU
	}
	if goal.Size.Memory > has.Memory && !l.holds(needed, corev1.ResourceMemory) {
		plan.Size.Memory = has.Memory
	}
	plan.Waiting = plan.Size != goal.Size
	if plan.Waiting {
		plan.Revision = observed.Revision
	}
	plan.Settled = observed.Requested == plan.Size && observed.Revision == plan.Revision && !observed.Resizing

	inUse := occupied(p, observed)
	next := l.resources(goal.Size.Max(inUse), goal.Migrating)
	if infeasible(p) && !equality.Semantic.DeepEqual(next, l.asked) {
		next = l.resources(inUse, goal.Migrating)
	}
	for _, name := range resizable {
		switch {
		case !plan.Settled && !covers(next, l.asked, name):
			// The runner may yet act on a larger size that it was told before this one.
			return plan
		case !l.asks(next, name) && !requests(l.asked, l.actual, name) && ResizeProblem(p) == nil:
			// The status is from before a shrink. After a growth it would pass for the kubelet's consent.
			return plan
		}
	}
	if !equality.Semantic.DeepEqual(next, l.asked) {
		plan.Resources = &next
	}
	return plan
}
