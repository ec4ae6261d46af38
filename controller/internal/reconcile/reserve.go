package reconcile

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/translate"
)

const reservedAtMax = "the pod reserves the VM's maximum, because pods are not resized in place in this cluster"

// reservation is a step of a resize, and what stands in its way.
type reservation struct {
	pod.Resize
	obstacle *runnerapi.Problem
}

// reserve moves the pod's resources towards a goal, and says what the runner may be told.
func (p *pass) reserve(ctx context.Context, r runner, goal pod.Goal) (reservation, error) {
	plan := reservation{pod.PlanResize(p.vm, r.pod, r.Observed.Resources, goal), pod.ResizeProblem(r.pod)}
	if !p.InPlaceResize {
		plan.obstacle = &runnerapi.Problem{Reason: "Refused", Message: "the pod was made too small for that, and pods are not resized in place in this cluster"}
	}
	if plan.Resources == nil || !p.InPlaceResize || r.Observed.Phase != runnerapi.Running || r.pod.DeletionTimestamp != nil {
		return plan, nil
	}
	resized := r.pod.DeepCopy()
	pod.Runner(resized).Resources = *plan.Resources
	switch err := p.Client.SubResource("resize").Patch(ctx, resized, client.StrategicMergeFrom(r.pod)); {
	case refused(err):
		plan.obstacle = &runnerapi.Problem{Reason: "Refused", Message: err.Error()}
		p.lookAgainAt(p.now.Add(retryRefused))
	case err != nil:
		return plan, client.IgnoreNotFound(err)
	default:
		plan.obstacle = nil
		p.written.note(p.key, resized)
	}
	return plan, nil
}

func (p *pass) reportReservation(plan reservation, has runnerapi.Size) {
	s := &p.vm.Status
	if !plan.Waiting {
		plan.obstacle = nil
	}
	if plan.Waiting && plan.obstacle == nil || plan.Size != has {
		s.Phase = v1.Scaling
	}
	translate.Condition(p.vm, v1.ConditionResizePending, plan.obstacle, p.now)
	if c := meta.FindStatusCondition(s.Conditions, v1.ConditionResizePending); c != nil {
		c.ObservedGeneration = p.vm.Generation
	}
	if !p.InPlaceResize && s.Machine != nil {
		s.Machine.Notes = append(slices.Clip(s.Machine.Notes), reservedAtMax)
	}
}
