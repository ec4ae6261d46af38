package reconcile

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	reservedAtMax = "the pod reserves the VM's maximum, because pods are not resized in place in this cluster"
	// retrySpare is retryRefused for headroom or a boost, which the VM can do without.
	retrySpare = time.Minute
	// remedySeparator comes between an obstacle and what is done about it.
	remedySeparator = "; "
)

// reserve changes the pod's resources as planned, and notes a refusal in the plan.
func (p *pass) reserve(ctx context.Context, r runner, plan *reservation) error {
	hasVM := r.Observed.Phase == runnerapi.Running || r.Observed.Phase == runnerapi.Sleeping
	if !p.InPlaceResize || !hasVM || r.pod.DeletionTimestamp != nil {
		return nil
	}
	if plan.resources == nil {
		return p.askAgain(ctx, r.pod)
	}
	err := p.resizePod(ctx, r.pod, plan.resources)
	if refused(err) && plan.fallback != nil {
		err = p.resizePod(ctx, r.pod, plan.fallback)
	}
	switch {
	case refused(err) && plan.spare:
		p.lookAgainAt(p.now.Add(retrySpare))
	case refused(err):
		plan.obstacle = &runnerapi.Problem{Reason: "Refused", Message: err.Error()}
		p.lookAgainAt(p.now.Add(retryRefused))
	case err != nil:
		return client.IgnoreNotFound(err)
	default:
		plan.obstacle = nil
	}
	return nil
}

func (p *pass) askAgain(ctx context.Context, o *corev1.Pod) error {
	resources := pod.AskAgain(o)
	if resources == nil {
		return nil
	}
	if due := p.asks.due(p.key); p.now.Time.Before(due) {
		p.lookAgainAt(due)
		return nil
	}
	p.asks.note(p.key, p.now.Time)
	// After a refusal, the kubelet's own retry is left.
	if err := p.resizePod(ctx, o, resources); !refused(err) {
		return client.IgnoreNotFound(err)
	}
	return nil
}

func (p *pass) resizePod(ctx context.Context, o *corev1.Pod, resources *corev1.ResourceRequirements) error {
	resized := o.DeepCopy()
	pod.Runner(resized).Resources = *resources
	err := p.Client.SubResource("resize").Patch(ctx, resized, client.StrategicMergeFrom(o))
	if err == nil {
		p.written.note(p.key, resized)
	}
	return err
}

// standingObstacle returns why the VM waits for room. For one that scales itself or asks again,
// the last answer stands while the next is awaited, so that the condition does not come and go.
func (p *pass) standingObstacle(plan reservation) *runnerapi.Problem {
	last := meta.FindStatusCondition(p.stored.Conditions, v1.ConditionResizePending)
	switch {
	case !plan.waiting:
		return nil
	case plan.obstacle == nil && last != nil && (plan.scaling != nil || strings.Contains(last.Message, pod.NoDaemon)):
		message, _, _ := strings.Cut(last.Message, remedySeparator)
		return &runnerapi.Problem{Reason: last.Reason, Message: message}
	default:
		return plan.obstacle
	}
}

func (p *pass) reportReservation(plan reservation, has runnerapi.Size) {
	s, obstacle := &p.vm.Status, p.standingObstacle(plan)
	if plan.desired.Autoscaling == nil && !s.Asleep() && (plan.waiting && obstacle == nil || plan.desired.Size != has) {
		s.Phase = v1.Scaling
	}
	if pod.NodeIsFull(obstacle) && plan.remedy != "" {
		obstacle = &runnerapi.Problem{Reason: obstacle.Reason, Message: obstacle.Message + remedySeparator + plan.remedy}
	}
	translate.Condition(p.vm, v1.ConditionResizePending, obstacle, p.now)
	if c := meta.FindStatusCondition(s.Conditions, v1.ConditionResizePending); c != nil {
		c.ObservedGeneration = p.vm.Generation
	}
	if !p.InPlaceResize && s.Machine != nil {
		s.Machine.Notes = append(slices.Clip(s.Machine.Notes), reservedAtMax)
	}
}
