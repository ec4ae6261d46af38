package reconcile

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// reservation is the next step for a pod's resources, and what its runner may be told meanwhile.
type reservation struct {
	desired runnerapi.Desired
	// resources, unless nil, is what the pod must ask for, and fallback what it may settle for.
	// spare means that they are only for headroom or a boost.
	resources, fallback *corev1.ResourceRequirements
	spare               bool
	// waiting means that the VM lacks room. obstacle is why, and remedy what is done about it.
	waiting  bool
	obstacle *runnerapi.Problem
	remedy   string
	// atRest, unless nil, means that a migration could begin, to a target of that size.
	atRest *runnerapi.Size
	// scaling is set while the runner chooses the size, and is meant to.
	scaling *runnerapi.Scaling
	// owed means that a VM of a fixed size has woken with less than it had. scaling then says what it needs.
	owed bool
}

// plan decides the next step for a runner that has a pod. During a migration, terms.Most is
// the target's size.
func (p *pass) plan(r runner, desired runnerapi.Desired, terms pod.Terms) (plan reservation) {
	if r.Observed.Phase == runnerapi.Sleeping && r.Observed.Sleep != nil {
		return p.planSleep(r, desired)
	}
	desired.Sleep = p.awakeWish(r, desired.Sleep)
	terms.Settings = desired.Autoscaling
	if terms.Settings != nil && r.Observed.Scaling != nil {
		plan = p.planGrant(r, desired, terms)
	} else {
		plan = p.planOwed(r, p.planResize(r, desired), desired.Size)
	}
	if !p.InPlaceResize {
		plan.obstacle = &runnerapi.Problem{
			Reason: "Refused", Message: "the pod was made too small for that, and pods are not resized in place in this cluster",
		}
		if pod.Holds(p.vm, r.pod, desired.Machine.Max) {
			plan.desired.Grant, plan.waiting = nil, false
		} else if plan.desired.Grant != nil {
			plan.desired.Grant.Refusal = runnerapi.RefusedPermanently
		}
	}
	if r.Observed.Phase != runnerapi.Running || r.Unreachable != nil || r.pod.DeletionTimestamp != nil {
		plan.atRest = nil
	}
	return plan
}

func (p *pass) planGrant(r runner, desired runnerapi.Desired, terms pod.Terms) reservation {
	room, s := pod.PlanGrant(p.vm, r.pod, r.Observed, terms), r.Observed.Scaling
	if room.Grant.Size.Memory < s.Needed.Memory && p.stored.Migration == nil {
		room.Grant.Refusal = refusal(room, meta.FindStatusCondition(p.stored.Conditions, v1.ConditionResizePending),
			p.vm.MayMigrateToGrow())
	}
	desired.Grant = &room.Grant
	return reservation{
		desired: desired, resources: room.Resources, fallback: room.Fallback, spare: !room.ForNeed,
		waiting: room.Short, obstacle: room.Obstacle, atRest: new(room.Kept.Max(s.Needed)), scaling: s,
	}
}

// refusal says whether a VM that lacks memory, and is not migrating, should go on waiting for it.
// pending is its condition ResizePending, which alone remembers that the API server has refused.
func refusal(room pod.Room, pending *metav1.Condition, mayMove bool) runnerapi.Refusal {
	switch {
	case room.Resources != nil && pending != nil && pending.Reason == "Refused":
		return runnerapi.RefusedPermanently
	case room.Obstacle == nil:
		return ""
	case room.Obstacle.Reason == corev1.PodReasonInfeasible && !mayMove:
		return runnerapi.RefusedPermanently
	default:
		return runnerapi.RefusedTemporarily
	}
}

func (p *pass) planResize(r runner, desired runnerapi.Desired) reservation {
	step := pod.PlanResize(p.vm, r.pod, r.Observed.Resources,
		pod.Goal{Size: desired.Size, Revision: desired.Revision, Migrating: p.stored.Migration != nil})
	desired.Size, desired.Revision = step.Size, step.Revision
	plan := reservation{
		desired: desired, resources: step.Resources, waiting: step.Waiting, obstacle: pod.ResizeProblem(r.pod),
	}
	if step.Settled {
		plan.atRest = &step.Size
	}
	switch {
	case desired.Autoscaling != nil:
		// The runner has yet to ask for room, or is of a release that never will. One that has
		// just received the VM counts on all of its pod, so nothing is released.
		plan.desired.Grant = &runnerapi.Grant{}
		if step.Settled {
			plan.resources = nil
		}
		if p.stored.Autoscaling != nil {
			plan.atRest = nil
		}
	case r.Observed.Scaling != nil:
		// The runner has yet to hear that it no longer chooses, and may use all of its grant.
		plan = reservation{desired: desired}
	}
	return plan
}
