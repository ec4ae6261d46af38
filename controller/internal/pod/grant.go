package pod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
)

// GrantTerms are what a VM that scales itself is given room on.
type GrantTerms struct {
	Settings *scaling.Settings
	// Limit, unless zero, is all that a migration's target has room for.
	Limit runnerapi.Size
	// Sending has the pod ask for no more room, as a request that the kubelet defers would
	// hold up the migration's CPU limit.
	Sending bool
}

// GrantStep is the next step for a VM that scales itself. The pod's reservation is never below
// what the runner may count on.
type GrantStep struct {
	Grant runnerapi.Grant
	// Kept is the most that the VM may come to have without a further grant.
	Kept runnerapi.Size
	// Short means that the grant is less than the load needs.
	Short bool
	// ForNeed means that the pod asks for what the load needs, and not for headroom or a boost.
	ForNeed bool
	// Obstacle is why the kubelet does not give what the load needs, if it has said.
	Obstacle *runnerapi.Problem
	// Resources, unless nil, is what the runner's container must be changed to. Fallback,
	// unless nil, is less, for when a quota refuses that.
	Resources, Fallback *corev1.ResourceRequirements
}

// PlanGrant decides the next step for a VM whose runner observes that, with Scaling set.
func PlanGrant(vm *v1.VirtualMachine, p *corev1.Pod, observed runnerapi.Observed, terms GrantTerms) GrantStep {
	l, s, problem := readLedger(vm, p), observed.Scaling, ResizeProblem(p)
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
	// A request stands until the kubelet has answered it. If there is no room for all of it,
	// the VM takes what there is, a step at a time.
	if pending := l.largest(goal, l.asks).Max(kept); pending != kept && NodeIsFull(problem) {
		goal = pending.Min(oneStep)
	} else if pending != kept {
		goal = pending
	}
	if infeasible(p) && l.raises(l.resources(goal, false)) {
		goal = kept
	}

	switch next := l.resources(goal, terms.Sending); {
	case equality.Semantic.DeepEqual(next, l.asked):
		if plan.ForNeed || plan.Short && !NodeIsFull(problem) {
			plan.Obstacle = problem
		}
	case l.raises(next) && p.Status.ObservedGeneration != 0 && p.Status.ObservedGeneration < p.Generation:
		// The answer to a request that was withdrawn may be on its way, and would pass for
		// consent to this one.
	case oneStep.Covers(goal):
		plan.Resources = &next
	default:
		plan.Resources, plan.Fallback = &next, new(l.resources(goal.Min(oneStep), terms.Sending))
	}
	return plan
}

// mostUrgent returns kept with one thing more. The kubelet takes a resize whole or not at
// all, so what does not fit must not be asked for along with what matters more.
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

// releases reports whether the kubelet still has more in its ledger than that size needs. A
// release goes alone: a growth could get it deferred, and the status from before it would
// pass for the kubelet's consent.
func (l ledger) releases(size runnerapi.Size) bool {
	r := l.resources(size, false)
	floor := l.vm.Spec.PodResources
	return slices.ContainsFunc(resizable, func(name corev1.ResourceName) bool {
		// Where podResources holds the request up, only the limit shows the release. One that the
		// kubelet has failed to apply is not waited for.
		if requests(floor, r, name) && !l.failed {
			return !covers(r, l.actual, name)
		}
		return !requests(r, l.actual, name)
	})
}

func (l ledger) raises(r corev1.ResourceRequirements) bool {
	return slices.ContainsFunc(resizable, func(name corev1.ResourceName) bool { return !l.asks(r, name) })
}
