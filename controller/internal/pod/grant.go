package pod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
)

// GrantTerms are the limits on an autoscaled VM's grant.
type GrantTerms struct {
	Settings *scaling.Settings
	// Limit, unless zero, is the size of a migration's target.
	Limit runnerapi.Size
	// Sending stops the pod from requesting more, because a deferred request would also delay the higher CPU limit
	// that the migration needs.
	Sending bool
}

// GrantStep is the next step for an autoscaled VM. The pod never holds less than the runner may count on.
type GrantStep struct {
	Grant runnerapi.Grant
	// Kept is the largest size that the VM can reach without a further grant.
	Kept runnerapi.Size
	// Short means that the grant is less than the load needs.
	Short bool
	// ForNeed means that the pod requests what the load needs, rather than headroom or a boost.
	ForNeed bool
	// Obstacle is the kubelet's reason for not providing what the load needs, or nil.
	Obstacle *runnerapi.Problem
	// Resources, unless nil, are the new resources of the runner's container. Fallback, unless nil, is a smaller
	// request in case a quota refuses those.
	Resources, Fallback *corev1.ResourceRequirements
}

// PlanGrant decides the next step for an autoscaled VM. observed.Scaling must be set.
func PlanGrant(vm *v1.VirtualMachine, p *corev1.Pod, observed runnerapi.Observed, terms GrantTerms) GrantStep {
	l, s, problem := readAllocation(vm, p), observed.Scaling, ResizeProblem(p)
	needed, asked := s.Needed, s.Requested
	if terms.Limit != (runnerapi.Size{}) {
		needed, asked = needed.Min(terms.Limit), asked.Min(terms.Limit)
	}
	held := l.largest(asked, l.holds)
	kept := l.admitted(held, asked).Max(s.Granted).Max(occupied(p, observed.Resources))
	plan := GrantStep{
		Grant: runnerapi.Grant{Size: held, Round: s.Round}, Kept: kept, Short: !held.Covers(s.Needed),
		ForNeed: !kept.Covers(needed),
	}

	goal, oneStep := kept, stepAbove(kept, terms.Settings)
	if !terms.Sending && !l.releases(kept) {
		goal = mostUrgent(kept, needed, asked)
	}
	// A request stands until the kubelet answers it. If it does not fit, the VM takes what does, one step at a time.
	if pending := l.largest(goal, l.inSpec).Max(kept); pending != kept && NodeIsFull(problem) {
		goal = pending.Min(oneStep)
	} else if pending != kept {
		goal = pending
	}
	if infeasible(p) && l.raises(l.resources(goal, false)) {
		goal = kept
	}

	switch next := l.resources(goal, terms.Sending); {
	case equality.Semantic.DeepEqual(next, l.spec):
		if plan.ForNeed || plan.Short && !NodeIsFull(problem) {
			plan.Obstacle = problem
		}
	case l.raises(next) && p.Status.ObservedGeneration != 0 && p.Status.ObservedGeneration < p.Generation:
		// The answer to a withdrawn request may still arrive, and would look like acceptance of this one.
	case oneStep.Covers(goal):
		plan.Resources = &next
	default:
		plan.Resources, plan.Fallback = &next, new(l.resources(goal.Min(oneStep), terms.Sending))
	}
	return plan
}

// mostUrgent returns kept plus the most urgent increase. The kubelet accepts a resize whole or not at all, so
// something that may not fit must not be requested together with something that matters more.
func mostUrgent(kept, needed, asked runnerapi.Size) runnerapi.Size {
	for _, more := range []runnerapi.Size{{Memory: needed.Memory}, {CPU: needed.CPU},
		{Memory: asked.Memory}, {CPU: asked.CPU}} {
		if !kept.Covers(more) {
			return kept.Max(more)
		}
	}
	return kept
}

func stepAbove(size runnerapi.Size, s *scaling.Settings) runnerapi.Size {
	return runnerapi.Size{
		CPU: (size.CPU/s.CPU.Step + 1) * s.CPU.Step, Memory: size.Memory.RoundDown(s.Memory.Step) + s.Memory.Step,
	}
}

// releases reports whether the kubelet still allocates more than that size needs. A release is requested on its
// own: an increase could get it deferred, and the status from before it would look like acceptance.
func (l allocation) releases(size runnerapi.Size) bool {
	r := l.resources(size, false)
	floor := l.vm.Spec.PodResources
	return slices.ContainsFunc(resizable, func(name corev1.ResourceName) bool {
		// If podResources keeps the request up, only the limit shows the release. Do not wait for a limit that the
		// kubelet has failed to apply.
		if requests(floor, r, name) && !l.failed {
			return !covers(r, l.actual, name)
		}
		return !requests(r, l.actual, name)
	})
}

func (l allocation) raises(r corev1.ResourceRequirements) bool {
	return slices.ContainsFunc(resizable, func(name corev1.ResourceName) bool { return !l.inSpec(r, name) })
}
