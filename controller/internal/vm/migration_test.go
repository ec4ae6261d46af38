package vm

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/migration"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestAMigrationGoesNoFurtherThanItsTurn(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.lastTurn = v1.TurnWait
		w.must(w.api.Create(w.Context(), migration.New(w.vm(), "away", v1.CauseEviction)))
		w.settle()
		w.equal(w.migrations(), "Pending NodeLimit")
		w.onlyPod()

		w.lastTurn = v1.TurnReserve
		w.settle()
		target := w.target()
		target.Spec.NodeName = "n2"
		w.must(w.api.Update(w.Context(), target))
		listening := runnerapi.Migration{ID: string(w.vm().Status.Migration.UID), Step: runnerapi.StepListening}
		w.reports(target, runnerapi.Observed{Phase: runnerapi.Receiving, Migration: &listening})
		w.settle()
		w.equal(w.migrations(), "Pending NodeLimit")
		w.equal(w.vm().Status.Migration.Stage, v1.StageReserving)

		w.lastTurn = ""
		w.settle()
		w.equal(w.vm().Status.Migration.Stage, v1.StageSending)
	})
}

// arrive has the runners say that a new migration has moved the guest.
func (w *scaled) arrive(finalizers ...string) (m *v1.VirtualMachineMigration, source, target *corev1.Pod) {
	m = migration.New(w.vm(), "away", v1.CauseEviction)
	m.Finalizers = finalizers
	w.must(w.api.Create(w.Context(), m))
	w.settle()
	source, target, id := w.currentPod(), w.target(), string(m.UID)
	w.reports(target, runnerapi.Observed{
		Phase: runnerapi.Receiving, Migration: &runnerapi.Migration{ID: id, Step: runnerapi.StepListening},
	})
	w.settle()
	w.reports(source, runnerapi.Observed{
		Phase: runnerapi.Moved, Migration: &runnerapi.Migration{ID: id, Step: runnerapi.StepCompleted, Downtime: 7},
	})
	w.reports(target, w.observed)
	return m, source, target
}

func TestAMigrationSucceedsOnlyOnceTheVMNamesItsNewPod(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		away, source, target := w.arrive()

		// Someone changes the VM, so the write of its status conflicts.
		w.catchUp()
		vm := w.vm()
		vm.Labels = map[string]string{"changed": "yes"}
		w.must(w.api.Update(w.Context(), vm))
		w.pass()
		w.equal(w.vm().Status.PodName, source.Name)
		w.equal(w.migrations(), "Running Transferring")

		w.step()
		w.equal(w.vm().Status.PodName, target.Name)
		// A controller that takes over here has only what is stored.
		w.restart()
		w.settle()
		w.equal(w.migrations(), "Succeeded Completed")
		w.must(w.api.Get(w.Context(), client.ObjectKeyFromObject(away), away))
		w.equal(away.Status.Info.DowntimeMs, int64(7))
	})
}

func TestAMigrationSucceedsOnlyOnceTheLabelsHaveMoved(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		_, source, target := w.arrive()
		w.step()
		w.catchUp()
		p, err := w.reconciler.load(w.Context(), key)
		w.must(err)
		w.must(p.completeSwitchover(w.Context()))
		w.equal(w.migrations(), "Succeeded Completed")
		w.equal(w.pod(source.Name).Labels[runnerpod.NameLabel], "")
		w.equal(w.pod(target.Name).Labels[runnerpod.NameLabel], key.Name)
	})
}

func TestAMigrationThatIsDeletedPastItsCommitStillEnds(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		away, _, _ := w.arrive("example.com/keep")
		w.must(w.api.Delete(w.Context(), away))
		w.settle()
		w.equal(w.migrations(), "Succeeded Completed")
	})
}

func TestAMigrationThatIsDeletedBeforeItsTurnEnds(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.lastTurn = v1.TurnWait
		m := migration.New(w.vm(), "away", v1.CauseEviction)
		m.Finalizers = []string{"example.com/keep"}
		w.must(w.api.Create(w.Context(), m))
		w.settle()
		w.equal(w.migrations(), "Pending NodeLimit")
		w.must(w.api.Delete(w.Context(), m))
		w.settle()
		w.equal(w.migrations(), "Failed Cancelled")
	})
}
