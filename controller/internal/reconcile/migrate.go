package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/moves"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/driver"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// progressIntervalMs spaces out the writes of a migration's figures.
const progressIntervalMs = 500

var transferring = runnerapi.Problem{Reason: "Transferring", Message: "the VM is being copied"}

// move is the migration that is under way, in one pass.
type move struct {
	*pass
	active *v1.ActiveMigration
	// object is nil once it has been deleted.
	object         *v1.VirtualMachineMigration
	source, target runner
	// size is what the target has room for, and the most that the VM has until the migration is over.
	size runnerapi.Size
	// home is the next step for the source, if it has a pod.
	home reservation
}

// migrate takes the next step of the VM's migration.
func (p *pass) migrate(ctx context.Context, source runner) error {
	m := &move{pass: p, active: p.stored.Migration, source: source}
	m.size = runnerapi.Size{CPU: m.active.CPUs.Milli(), Memory: units.Bytes(m.active.Memory.Value())}
	if source.pod != nil {
		m.home = p.plan(source, m.desiredMeanwhile(), pod.Terms{Most: m.size, Sending: m.active.Stage == v1.StageSending})
	}
	if i := slices.IndexFunc(p.migrations, func(o v1.VirtualMachineMigration) bool {
		return o.UID == m.active.UID
	}); i >= 0 {
		m.object = &p.migrations[i]
	} else if err := m.confirmDeleted(ctx); err != nil {
		return err
	}
	targetPod, err := p.findPod(ctx, m.active.TargetPodName)
	if err == nil {
		err = m.syncBoth(ctx, targetPod)
	}
	if err != nil {
		return err
	}
	if m.active.Stage == v1.StagePlanned && targetPod == nil {
		return m.reserveTarget(ctx)
	} else if m.active.Stage == v1.StagePlanned {
		p.vm.Status.Migration.Stage = v1.StageReserving
	}
	if m.active.Stage != v1.StageSending && targetPod != nil &&
		(!pod.Gated(targetPod) || pod.StorageDenied(targetPod) > 0) {
		m.replaceTarget()
		return nil
	}
	m.target = p.observe(m.active.TargetPodName, targetPod)

	decision := driver.DecideMigration(driver.MigrationView{
		ID: string(m.active.UID), Source: source.Observed, Target: m.target.Observed,
		Sent: m.active.Stage == v1.StageSending, GiveUp: m.giveUp(),
	})
	switch {
	case m.outgrown() && decision.Action != driver.Abandon:
		m.replaceTarget()
		p.vm.Status.Migration.Memory = v1.Quantity(m.home.scaling.Needed.Memory)
		return nil
	case decision.Action == driver.Abandon:
		return m.abandon(ctx, decision.Problem)
	case decision.Action == driver.Switch && m.sourceHasSpoken():
		return m.switchOver(ctx, decision.Problem)
	default:
		return m.proceed(ctx, decision)
	}
}

// replaceTarget has the next pass delete a target that has been sent nothing, and make another.
func (m *move) replaceTarget() {
	s := m.vm.Status.Migration
	s.TargetPodName, s.Stage = m.newPodName(), v1.StagePlanned
}

// outgrown reports whether a target that has been sent nothing keeps the VM from the memory
// that it needs. In a move to grow it does not, as the source's node has no room either.
func (m *move) outgrown() bool {
	return m.active.Stage == v1.StageReserving && m.object != nil && !toGrow(m.object, m.vm) &&
		m.home.scaling != nil && m.home.scaling.Needed.Memory > m.size.Memory
}

// confirmDeleted keeps a cache that has yet to hear of the migration from cancelling it.
func (m *move) confirmDeleted(ctx context.Context) error {
	var live v1.VirtualMachineMigration
	err := m.Live.Get(ctx, client.ObjectKey{Namespace: m.key.Namespace, Name: m.active.Name}, &live)
	if err == nil && live.UID == m.active.UID {
		return errStale
	}
	return client.IgnoreNotFound(err)
}

// reserveTarget makes the target's pod, which holds the room on the other node.
func (m *move) reserveTarget(ctx context.Context) error {
	refusal := m.giveUp()
	if refusal == nil {
		var err error
		refusal, err = m.createTarget(ctx)
		if err != nil {
			return err
		}
	}
	if refusal != nil {
		return m.abandon(ctx, refusal)
	}
	m.vm.Status.Migration.Stage = v1.StageReserving
	return nil
}

// createTarget returns a Problem if the pod cannot be made.
func (m *move) createTarget(ctx context.Context) (*runnerapi.Problem, error) {
	o := m.placement(&m.object.Spec)
	if why := vendorUnknown(m.vm, o); why != nil {
		return why, nil
	}
	o.Name, o.Size, o.Asleep, o.Source = m.active.TargetPodName, m.size, m.active.Asleep, m.source.pod
	if m.source.pod != nil {
		// A change to the spec's is for the next boot.
		o.KernelImage = pod.KernelImage(m.source.pod)
	}
	return m.createPod(ctx, o)
}

// giveUp returns why the attempt should end, if it should.
func (m *move) giveUp() *runnerapi.Problem {
	if m.object == nil || m.object.DeletionTimestamp != nil || m.object.Status.Phase.Ended() {
		return deleted()
	}
	// A pod's end is known well after its runner's last word has arrived.
	if r := m.source.Observed.Result; r != nil && m.source.link == nil {
		return &runnerapi.Problem{Reason: "SourceEnded", Message: "the VM ended: " + r.Message}
	}
	if why := m.unlabelled(); why != nil {
		return why
	}
	sending := m.active.Stage == v1.StageSending
	if !sending && toGrow(m.object, m.vm) {
		placed := m.target.pod != nil && m.target.pod.Spec.NodeName != ""
		if why := m.growth(m.home).callOff(m.size, placed); why != "" {
			return &runnerapi.Problem{Reason: runnerapi.ReasonCancelled, Message: why}
		}
	}
	if why := m.waitingFor(); !sending && moves.Optional(m.object) && why.Reason == v1.ReasonUnschedulable {
		return &why
	}
	end := deadline(m.object)
	if late := m.active.StartTime.Add(m.TargetTimeout); !sending && late.Before(end) {
		end = late
	}
	switch {
	case m.now.Time.Before(end):
		m.lookAgainAt(end)
		return nil
	case sending:
		return runnerapi.TimedOut(timeout(m.object))
	default:
		why := m.waitingFor()
		return &runnerapi.Problem{Reason: "TargetLate", Message: "the target was not ready in time: " + why.Message}
	}
}

// maySend reports whether the queue has a slot for the target's node.
func (m *move) maySend() bool {
	return m.object != nil && m.target.pod != nil && m.object.Status.Queue.Turn == v1.TurnSend &&
		m.object.Status.Queue.Node == m.target.pod.Spec.NodeName
}

func (m *move) waitingFor() runnerapi.Problem {
	if m.object != nil && m.object.Status.Queue.Reason != "" {
		return queued(m.object)
	}
	if m.target.pod != nil {
		if obstacle := m.obstacle(m.target.pod); obstacle != nil {
			return *obstacle
		}
	}
	return runnerapi.Problem{
		Reason: "WaitingForTarget", Message: fmt.Sprintf("pod %s is starting", m.active.TargetPodName),
	}
}

// sourceHasSpoken reports whether the source's last figures are in, or will not come.
func (m *move) sourceHasSpoken() bool {
	phase := m.source.Observed.Phase
	return phase == runnerapi.Moved || phase == runnerapi.Ended || m.source.link == nil || m.source.Unreachable != nil
}

// proceed tells both runners what to do, and reports on them.
func (m *move) proceed(ctx context.Context, decision driver.Decision) error {
	source, target := m.home.desired, m.desiredMeanwhile()
	pod.RequireFiles(m.vm, target.Machine.Disks)
	if target.Autoscaling != nil && m.InPlaceResize {
		target.Grant = &runnerapi.Grant{Size: m.size}
	}
	target.Incoming = &runnerapi.Incoming{
		ID: string(m.active.UID), Secret: m.Keys.MigrationSecret(m.active.UID), Committed: decision.Action == driver.Relay,
	}
	phase, why := v1.MigrationPending, m.waitingFor()
	if m.active.Stage == v1.StageSending {
		source.Outgoing = &runnerapi.Outgoing{ID: target.Incoming.ID, Cancel: true}
		if decision.Action != driver.Cancel && m.object != nil && m.target.pod != nil {
			address := pod.Address(m.target.pod, target.Machine.Network.FreePort(runnerapi.MigrationPort))
			source.Outgoing = translate.Outgoing(&m.object.Spec, *target.Incoming, address)
			source.Outgoing.OnlyIfSuspended = m.active.Asleep
		}
		phase, why = v1.MigrationRunning, *cmp.Or(decision.Problem, &transferring)
	} else if decision.Action == driver.Send && m.maySend() {
		m.vm.Status.Migration.Stage = v1.StageSending
	}
	m.source.tell(source)
	m.target.tell(target)

	if m.source.Observed.Result == nil && m.source.pod != nil {
		if err := m.tendSource(ctx); err != nil {
			return err
		}
	}
	m.vm.Status.Phase = v1.PreMigrating
	if m.vm.Status.Migration.Stage == v1.StageSending {
		m.vm.Status.Phase = v1.Migrating
	}
	return m.saveMigration(ctx, m.object, phase, why, m.fill)
}

func (m *move) fill(s *v1.VirtualMachineMigrationStatus) {
	s.SourcePodName, s.SourcePodIP, s.SourceNode, s.TargetPodName = m.stored.PodName, m.stored.PodIP,
		m.stored.Node, m.active.TargetPodName
	if o := m.target.pod; o != nil {
		s.TargetPodIP, s.TargetNode = o.Status.PodIP, o.Spec.NodeName
	}
	info := translate.MigrationInfo(m.source.Observed.MigrationOf(string(m.active.UID)))
	if last := m.vm.Status.Migration == nil; info.Status != "" &&
		(last || info.Status != s.Info.Status || info.TotalTimeMs >= s.Info.TotalTimeMs+progressIntervalMs) {
		s.Info = info
	}
}

// switchOver makes the target the VM's pod. The next pass deletes the source, and reports the success.
func (m *move) switchOver(ctx context.Context, problem *runnerapi.Problem) error {
	s := &m.vm.Status
	s.Migration, s.PodName, s.Phase = nil, m.active.TargetPodName, s.RestingPhase()
	translate.Condition(m.vm, v1.ConditionResizePending, nil, m.now)
	if o := m.target.pod; o != nil {
		s.PodIP, s.Node = o.Status.PodIP, o.Spec.NodeName
	}
	if problem != nil {
		return m.fail(ctx, *problem)
	}
	return m.saveMigration(ctx, m.object, v1.MigrationRunning, transferring, m.fill)
}

// abandon leaves the VM where it is. The next pass deletes the target.
func (m *move) abandon(ctx context.Context, problem *runnerapi.Problem) error {
	m.vm.Status.Migration, m.vm.Status.Phase = nil, m.vm.Status.RestingPhase()
	if m.object == nil {
		m.emit(m.vm, event{corev1.EventTypeNormal, "MigrationCancelled",
			fmt.Sprintf("migration %s was deleted, and the VM stays where it is", m.active.Name)})
	}
	return m.fail(ctx, *problem)
}

// fail writes the migration's status before the VM's. If the controller ends in
// between, the next one comes to the same decision from what the runners say.
func (m *move) fail(ctx context.Context, why runnerapi.Problem) error {
	return m.saveMigration(ctx, m.object, v1.MigrationFailed, why, m.fill)
}
