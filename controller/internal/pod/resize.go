package pod

import (
	"cmp"
	"maps"
	"slices"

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

// Resize is the next step towards a Goal. The pod's reservation is never below what the
// guest has: it grows first, and shrinks last.
type Resize struct {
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
func PlanResize(vm *v1.VirtualMachine, p *corev1.Pod, observed runnerapi.Resources, goal Goal) Resize {
	asked := Runner(p).Resources
	// Until the kubelet says what the container has, that is what it was made with.
	actual := asked
	if s := runnerStatus(p); s != nil && s.Resources != nil && s.Resources.Requests != nil {
		actual = *s.Resources.DeepCopy()
		// A request is the kubelet's entry in its ledger, which it reports half a second
		// sooner. A limit counts only once the container has it.
		maps.Copy(actual.Requests, s.AllocatedResources)
	}
	has := cmp.Or(observed.Requested, Usage(p))

	plan := Resize{Size: goal.Size, Revision: goal.Revision}
	needed := Resources(vm, asked, goal.Size, false)
	reserved := func(name corev1.ResourceName) bool {
		return covers(asked, needed, name) && covers(actual, needed, name)
	}
	if goal.Size.CPU > has.CPU && !reserved(corev1.ResourceCPU) {
		plan.Size.CPU = has.CPU
	}
	if goal.Size.Memory > has.Memory && !reserved(corev1.ResourceMemory) {
		plan.Size.Memory = has.Memory
	}
	if plan.Waiting = plan.Size != goal.Size; plan.Waiting {
		plan.Revision = observed.Revision
	}
	plan.Settled = observed.Requested == plan.Size && observed.Revision == plan.Revision && !observed.Resizing

	hold := runnerapi.Size{CPU: max(goal.Size.CPU, has.CPU, observed.CPU), Memory: max(goal.Size.Memory, has.Memory, observed.PluggedMemory)}
	next := Resources(vm, asked, hold, goal.Migrating)
	if infeasible(p) && !equality.Semantic.DeepEqual(next, asked) {
		// A quota does not count what such a pod asks for. So it first goes back to what it
		// has, and asks for more when the kubelet has taken the condition away.
		next = Resources(vm, asked, runnerapi.Size{CPU: max(has.CPU, observed.CPU), Memory: max(has.Memory, observed.PluggedMemory)}, goal.Migrating)
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		switch {
		case !plan.Settled && !covers(next, asked, name):
			// The runner may yet act on a larger size that it was told before this one.
			return plan
		case !covers(asked, next, name) && !requests(asked, actual, name) && ResizeProblem(p) == nil:
			// The status is from before a shrink. After a growth it would pass for the kubelet's consent.
			return plan
		}
	}
	if !equality.Semantic.DeepEqual(next, asked) {
		plan.Resources = &next
	}
	return plan
}

func infeasible(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodResizePending && c.Reason == corev1.PodReasonInfeasible
	})
}

// covers reports whether a has as much of a resource as b.
func covers(a, b corev1.ResourceRequirements, name corev1.ResourceName) bool {
	limit, limited := a.Limits[name]
	return requests(a, b, name) && (!limited || limit.Cmp(b.Limits[name]) >= 0)
}

// requests reports whether a requests as much of a resource as b.
func requests(a, b corev1.ResourceRequirements, name corev1.ResourceName) bool {
	request := a.Requests[name]
	return request.Cmp(b.Requests[name]) >= 0
}

// ResizeProblem returns why the kubelet has not given the pod its size, if it has said.
func ResizeProblem(p *corev1.Pod) *runnerapi.Problem {
	for _, c := range p.Status.Conditions {
		current := c.Status == corev1.ConditionTrue && (c.ObservedGeneration == 0 || c.ObservedGeneration == p.Generation)
		switch {
		case current && c.Type == corev1.PodResizePending:
			return &runnerapi.Problem{Reason: cmp.Or(c.Reason, "Deferred"), Message: "node " + p.Spec.NodeName + " has no room: " + c.Message}
		case current && c.Type == corev1.PodResizeInProgress && c.Reason == corev1.PodReasonError:
			return &runnerapi.Problem{Reason: "KubeletError", Message: "the pod cannot be resized: " + c.Message}
		}
	}
	return nil
}
