package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// runVM takes the next step for a VM that has not ended. If the VM is running at rest, so
// that it can be migrated, it returns the size that a target must have room for.
func (p *pass) runVM(ctx context.Context) (atRest *runnerapi.Size, err error) {
	if p.stored.PodName == "" {
		return nil, p.planBoot(ctx)
	}
	o, err := p.findPod(ctx, p.stored.PodName)
	if err != nil {
		return nil, err
	}
	if o == nil && p.stored.Phase == v1.Pending && p.stored.Node == "" {
		return nil, p.boot(ctx)
	}
	current := p.observe(p.stored.PodName, o)
	if err := p.renewCertificate(ctx); refused(err) {
		p.emit(p.vm, event{corev1.EventTypeWarning, "CertificateRefused", err.Error()})
		p.lookAgainAt(p.now.Add(retryRefused))
	} else if err != nil {
		return nil, err
	}
	if p.stored.Migration != nil {
		return nil, p.migrate(ctx, current)
	}
	if p.replaceUnused(current) {
		return nil, nil
	}
	if result := current.Observed.Result; result != nil {
		p.end(*result)
		return nil, nil
	}

	plan := p.plan(current, p.desired(), pod.Terms{})
	current.tell(plan.desired)
	if err := p.reserve(ctx, current, &plan); err != nil {
		return nil, err
	}
	if err := p.moveToGrow(ctx, &plan); err != nil {
		return nil, err
	}
	p.report(current, plan)
	return plan.atRest, errors.Join(p.openGate(ctx, o), p.syncPod(ctx, o, p.usage(current)))
}

// replaceUnused gives up a pod in which the VM has not begun to boot and will not, and
// reports whether it has.
func (p *pass) replaceUnused(r runner) bool {
	if r.pod == nil || p.stored.Phase != v1.Pending {
		return false
	}
	switch waiting := r.Observed.Phase == "" || r.Observed.Phase == runnerapi.Waiting; {
	case pod.Rejected(r.pod):
		// The VM has had no life in it, so this is no restart.
		p.pending("PodRejected", fmt.Sprintf("node %s turned pod %s away: %s",
			r.pod.Spec.NodeName, r.pod.Name, r.pod.Status.Message))
		p.backOff()
		p.dropPod()
	case waiting && pod.DiskLost(r.pod) != nil:
		p.end(runnerapi.Result{Reason: runnerapi.ReasonStartFailed, Message: pod.DiskLost(r.pod).Message})
	case waiting && pod.Outdated(r.pod, p.vm, p.Acceleration):
		p.dropPod()
	case pod.StorageDenied(r.pod) > 0:
		// The next pass makes the new pod while it still sees this one.
		p.vm.Status.PodName = p.newPodName()
	default:
		return false
	}
	return true
}

func (p *pass) desired() runnerapi.Desired {
	d := translate.Desired(p.vm)
	d.Size = d.BoundedSize()
	d.Machine.CPULimitedOutside, d.Sleep.Gated, d.Machine.Network.Overlay = p.InPlaceResize, p.InPlaceResize, p.overlay()
	d.Machine.Disks, d.Capacities = pod.WithSources(d.Machine.Disks), p.claims.Capacities()
	d.Machine.InContainer, d.Machine.RequireKVM, d.Machine.CPUModel = true, p.Acceleration.RequiresKVM(p.vm),
		p.Acceleration.CPUModel
	return d
}

// pending keeps the reason in view while a VM that has never worked is tried again.
func (p *pass) pending(reason, message string) {
	if s := p.vm.Status; s.StartTime == nil && s.LastRestartCause != "" {
		message += "; the last attempt failed: " + s.LastRestartCause
	}
	translate.Pending(p.vm, reason, message, p.now)
}

// end applies the restart policy. The pod of a VM that has ended for good stays, for its logs.
func (p *pass) end(result runnerapi.Result) {
	// The controller never stops a VM that exists, so someone else has.
	if result.Reason == runnerapi.ReasonStopped {
		result.Reason, result.Message = "PodDeleted", fmt.Sprintf("pod %s was deleted or evicted", p.stored.PodName)
	}
	if !translate.Restarts(p.vm.Spec.RestartPolicy, &result) {
		translate.Ended(p.vm, &result, p.now)
		return
	}
	translate.Restarting(p.vm, &result, p.now)
	p.backOff()
	p.dropPod()
}

func (p *pass) backOff() {
	var last, ran time.Duration
	if b := p.stored.Backoff; b != nil {
		last, ran = b.Delay.Duration, p.now.Sub(b.Until.Time)
	}
	delay := backoff.Restart(last, ran)
	p.vm.Status.Backoff = &v1.Backoff{
		Delay: metav1.Duration{Duration: delay}, Until: metav1.NewMicroTime(p.now.Add(delay)),
	}
}

// dropPod leaves the pod for the next pass to delete and replace.
func (p *pass) dropPod() {
	s := &p.vm.Status
	s.PodName, s.PodIP, s.Node, s.Machine, s.WorkloadRestartCount, s.OOMKills = "", "", "", nil, 0, 0
}

// report brings the status in line with a runner that has not ended.
func (p *pass) report(r runner, plan reservation) {
	s := &p.vm.Status
	s.PodIP, s.Node = r.pod.Status.PodIP, r.pod.Spec.NodeName
	switch phase, obstacle := r.Observed.Phase, p.obstacle(r.pod); {
	case r.Unreachable != nil:
		translate.Unavailable(p.vm, v1.ReasonRunnerUnreachable,
			fmt.Sprintf("pod %s on node %s does not answer: %v", r.pod.Name, s.Node, r.Unreachable), p.now)
	case s.Phase.Live() && (phase == "" || phase == runnerapi.Moved || phase == runnerapi.Receiving):
		// A controller that has just started has yet to hear from it, or the VM has only just arrived.
	case obstacle != nil && (phase == "" || phase == runnerapi.Waiting):
		p.pending(obstacle.Reason, obstacle.Message)
	case s.Node == "" && p.vm.Spec.SchedulerName != "":
		p.pending("Starting", "the pod waits for the scheduler "+r.pod.Spec.SchedulerName)
	case phase == "" || phase == runnerapi.Waiting:
		p.pending("Starting", "the pod is starting")
	case phase == runnerapi.Booting:
		p.pending("Booting", "the guest is booting")
	default:
		translate.Status(p.vm, r.Observed, p.now)
		s.Unmeasured = !r.Observed.Measured()
		p.reportReservation(plan, r.Observed.Resources.Requested)
	}
}
