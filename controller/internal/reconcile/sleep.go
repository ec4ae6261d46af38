package reconcile

import (
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// planSleep is plan for a runner in phase Sleeping. The VM wakes with the size that it had, and
// only then hears of any other.
func (p *pass) planSleep(r runner, desired runnerapi.Desired) reservation {
	s := *r.Observed.Sleep
	desired.Size, desired.Revision = desired.Size.Min(s.WakeSize), r.Observed.Resources.Revision
	if desired.Autoscaling != nil {
		desired.Grant = &runnerapi.Grant{Size: s.WakeSize}
	}
	plan := reservation{desired: desired}
	if r.Unreachable == nil && r.pod.DeletionTimestamp == nil {
		plan.atRest = &s.WakeSize
	}
	if !p.InPlaceResize {
		return plan
	}
	var admit bool
	if plan.resources, admit = pod.PlanSleep(p.vm, r.pod, s); admit {
		plan.desired.Sleep.Admitted, plan.atRest = s.Number, nil
	} else if s.Waking != "" {
		// A client waits, so this is as pressing as a load can be.
		plan.waiting, plan.obstacle = true, pod.ResizeProblem(r.pod)
		plan.scaling = &runnerapi.Scaling{Needed: s.WakeSize, Asked: s.WakeSize, Pressing: true}
	}
	return plan
}
