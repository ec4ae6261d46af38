package reconcile

import (
	"time"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// How long a client waits for a VM to get its size back, before it wakes with what is reserved.
const (
	// resizePatience is several times what a kubelet takes.
	resizePatience = 3 * time.Second
	// movePatience is for a VM of a fixed size on a full node, which is moved faster while it sleeps.
	movePatience = 20 * time.Second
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
	step := pod.PlanSleep(p.vm, r.pod, s)
	plan.resources = step.Resources
	if step.Admit {
		plan.desired.Sleep.Admitted, plan.atRest = s.Number, nil
	} else if s.WakeReason != "" {
		// A client waits, so this is as pressing as a load can be.
		plan.waiting, plan.obstacle = true, pod.ResizeProblem(r.pod)
		plan.scaling = &runnerapi.Scaling{Needed: s.WakeSize, Requested: s.WakeSize, Urgent: true}
	}
	switch {
	case !step.Reserved:
	case desired.Autoscaling != nil:
		// It can start small, and has its own ways to find more room.
		plan.desired.Sleep.WakeAnywayAfter, plan.scaling = units.ToMillis(resizePatience), nil
	case pod.NodeIsFull(p.standingObstacle(plan)):
		plan.desired.Sleep.WakeAnywayAfter = units.ToMillis(movePatience)
	default:
		plan.desired.Sleep.WakeAnywayAfter = units.ToMillis(resizePatience)
	}
	return plan
}

// planOwed has a VM of a fixed size that has woken with less look for room for that size, here or on another node.
func (p *pass) planOwed(r runner, plan reservation, size runnerapi.Size) reservation {
	owed := r.Observed.RestoreSize.Min(p.desired().Size)
	if plan.desired.Autoscaling != nil || !plan.waiting || r.Observed.Resources.Requested.Covers(owed) {
		return plan
	}
	plan.owed, plan.scaling = true, &runnerapi.Scaling{Needed: size, Requested: size, Urgent: true}
	plan.desired.Sleep.AwaitingCapacity = pod.NodeIsFull(p.standingObstacle(plan))
	if plan.atRest != nil {
		plan.atRest = &size
	}
	return plan
}

// awakeWish completes the wish for a runner whose plan follows from what it has now. If the VM runs, that
// admits it after its last sleep, and its pod has all that the next needs.
func (p *pass) awakeWish(r runner, wish runnerapi.SleepSpec) runnerapi.SleepSpec {
	if !wish.Gated || r.Observed.Phase != runnerapi.Running || r.Observed.Sleep == nil {
		return wish
	}
	wish.Admitted = r.Observed.Sleep.Number
	if p.vm.Spec.Sleep.Reserves() {
		wish.WakeAnywayAfter = units.ToMillis(resizePatience)
	}
	return wish
}
