package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// waiting returns the migrations that have yet to get their turn, oldest first.
func (p *pass) waiting() (queue []*v1.VirtualMachineMigration) {
	for i := range p.migrations {
		m := &p.migrations[i]
		if active := p.stored.Migration; !m.Status.Phase.Ended() && (active == nil || active.UID != m.UID) {
			queue = append(queue, m)
		}
	}
	slices.SortFunc(queue, func(a, b *v1.VirtualMachineMigration) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return queue
}

func timeout(m *v1.VirtualMachineMigration) time.Duration {
	return time.Duration(m.Spec.CompletionTimeout) * time.Second
}

// deadline allows for the creation time having been rounded down to a second.
func deadline(m *v1.VirtualMachineMigration) time.Time {
	return m.CreationTimestamp.Add(timeout(m) + time.Second)
}

func deleted() *runnerapi.Problem {
	return &runnerapi.Problem{Reason: runnerapi.ReasonCancelled, Message: "the migration was deleted"}
}

// queued returns why the cluster's queue lets a migration go no further.
func queued(m *v1.VirtualMachineMigration) runnerapi.Problem {
	q := m.Status.Queue
	return runnerapi.Problem{Reason: cmp.Or(q.Reason, "Queued"), Message: cmp.Or(q.Message, "it is in the queue")}
}

// queueMigrations starts a migration that has its turn if the VM is at rest, and tells the others
// what they wait for.
func (p *pass) queueMigrations(ctx context.Context, atRest *runnerapi.Size) error {
	s := &p.vm.Status
	for _, m := range p.waiting() {
		phase, why := v1.MigrationPending, runnerapi.Problem{
			Reason: "WaitingForVM", Message: "the VM is starting, stopping or being resized",
		}
		unshared := p.claims.Unshared(mayStay(&m.Spec, s.Node))
		switch active := cmp.Or(s.Migration, p.stored.Migration); {
		case m.DeletionTimestamp != nil:
			phase, why = v1.MigrationFailed, *deleted()
		case s.Phase.Ended():
			phase, why = v1.MigrationFailed, runnerapi.Problem{Reason: "VMEnded", Message: "the VM has ended"}
		case m.Status.TargetPodName != "":
			phase, why = v1.MigrationFailed, runnerapi.Problem{
				Reason: "Interrupted", Message: "the attempt was made, and the VM has no record of it",
			}
		case unshared != nil:
			phase, why = v1.MigrationFailed, runnerapi.Problem{Reason: v1.ConditionUnmovable, Message: unshared.Message}
		case p.now.After(deadline(m)):
			phase, why = v1.MigrationFailed, *runnerapi.TimedOut(timeout(m))
		case active != nil:
			why = runnerapi.Problem{
				Reason: "WaitingForMigration", Message: fmt.Sprintf("migration %s of the same VM is under way", active.Name),
			}
		case atRest != nil && !m.Status.Queue.Turn.Begun():
			why = queued(m)
		case atRest != nil:
			s.Phase, s.Migration = v1.PreMigrating, &v1.ActiveMigration{
				Name: m.Name, UID: m.UID, TargetPodName: p.newPodName(), Stage: v1.StagePlanned, StartTime: p.now,
				CPUs: v1.CPU(atRest.CPU), Memory: v1.Quantity(atRest.Memory),
				Asleep: s.Asleep() && s.Sleep.Waking == "" && p.InPlaceResize,
			}
			continue
		}
		if phase == v1.MigrationPending {
			p.lookAgainAt(deadline(m))
		}
		if err := p.saveMigration(ctx, m, phase, why, nil); err != nil {
			return err
		}
	}
	return nil
}

// reportArrival ends the migration whose target the stored status names as the VM's pod. So
// whoever hears of the success finds the VM in its new pod, by that status or by its labels.
func (p *pass) reportArrival(ctx context.Context) error {
	i := slices.IndexFunc(p.migrations, func(m v1.VirtualMachineMigration) bool {
		return !m.Status.Phase.Ended() && m.Status.TargetPodName != "" && m.Status.TargetPodName == p.stored.PodName
	})
	if i < 0 {
		return nil
	}
	m := &p.migrations[i]
	for i := range p.pods {
		var err error
		switch o := &p.pods[i]; o.Name {
		case m.Status.TargetPodName:
			err = p.openGate(ctx, o)
		case m.Status.SourcePodName:
			err = p.patchPod(ctx, o, func(o *corev1.Pod) { pod.SyncMetadata(o, p.vm, pod.Usage(o), false) })
		}
		if err != nil {
			return err
		}
	}
	return p.saveMigration(ctx, m, v1.MigrationSucceeded,
		runnerapi.Problem{Reason: "Completed", Message: "the VM runs in pod " + m.Status.TargetPodName}, nil)
}

func (p *pass) failOrphanedMigrations(ctx context.Context) error {
	p.stored.Migration = nil
	for _, m := range p.waiting() {
		if err := p.confirm(ctx); err != nil {
			return err
		}
		why := runnerapi.Problem{
			Reason: "VMNotFound", Message: fmt.Sprintf("there is no VirtualMachine %s in namespace %s",
				p.key.Name, p.key.Namespace),
		}
		if m.Status.Phase != "" {
			why.Message = "the VM was deleted"
		}
		if err := p.saveMigration(ctx, m, v1.MigrationFailed, why, nil); err != nil {
			return err
		}
	}
	return nil
}

// saveMigration writes a migration's status, if it has changed. One that has ended, or is
// nil because it was deleted, stays as it is.
func (p *pass) saveMigration(
	ctx context.Context, m *v1.VirtualMachineMigration, phase v1.MigrationPhase, why runnerapi.Problem,
	fill func(*v1.VirtualMachineMigrationStatus),
) error {
	if m == nil || m.Status.Phase.Ended() {
		return nil
	}
	before := m.Status.DeepCopy()
	translate.MigrationPhase(m, phase, why.Reason, why.Message, p.now)
	if fill != nil {
		fill(&m.Status)
	}
	if phase.Ended() {
		m.Status.EndTime, m.Status.Queue = p.now, v1.QueuePlace{Turn: cmp.Or(m.Status.Queue.Turn, v1.TurnWait)}
	}
	if equality.Semantic.DeepEqual(&m.Status, before) {
		return nil
	}
	if err := p.Client.Status().Update(ctx, m); err != nil {
		return client.IgnoreNotFound(err)
	}
	p.written.note(p.key, m)
	if e, ok := migrationEvent(m, before.Phase, why); ok {
		p.emit(m, e)
		if p.vm != nil {
			p.emit(p.vm, e)
		}
	}
	return nil
}
