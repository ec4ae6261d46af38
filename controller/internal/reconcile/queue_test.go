package reconcile

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/moves"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestAMigrationGoesNoFurtherThanItsTurn(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.lastTurn = v1.TurnWait
		w.must(w.api.Create(w.Context(), moves.New(w.vm(), "away", v1.CauseEviction)))
		w.settle()
		w.equal(w.moves(), "Pending NodeLimit")
		w.onlyPod()

		w.lastTurn = v1.TurnReserve
		w.settle()
		target := w.target()
		target.Spec.NodeName = "n2"
		w.must(w.api.Update(w.Context(), target))
		listening := runnerapi.Migration{ID: string(w.vm().Status.Migration.UID), Step: runnerapi.StepListening}
		w.say(target, runnerapi.Observed{Phase: runnerapi.Receiving, Migration: &listening})
		w.settle()
		w.equal(w.moves(), "Pending NodeLimit")
		w.equal(w.vm().Status.Migration.Stage, v1.StageReserving)

		w.lastTurn = ""
		w.settle()
		w.equal(w.vm().Status.Migration.Stage, v1.StageSending)
	})
}

func TestAMigrationSucceedsOnlyOnceTheVMNamesItsNewPod(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		away := moves.New(w.vm(), "away", v1.CauseEviction)
		w.must(w.api.Create(w.Context(), away))
		w.settle()
		source, target, id := w.home(), w.target(), string(away.UID)
		w.say(target, runnerapi.Observed{Phase: runnerapi.Receiving, Migration: &runnerapi.Migration{ID: id, Step: runnerapi.StepListening}})
		w.settle()
		w.say(source, runnerapi.Observed{Phase: runnerapi.Moved, Migration: &runnerapi.Migration{ID: id, Step: runnerapi.StepCompleted, Downtime: 7}})
		w.say(target, w.observed)

		// Someone changes the VM, so the write of its status conflicts.
		w.catchUp()
		vm := w.vm()
		vm.Labels = map[string]string{"changed": "yes"}
		w.must(w.api.Update(w.Context(), vm))
		w.pass()
		w.equal(w.vm().Status.PodName, source.Name)
		w.equal(w.moves(), "Running Transferring")

		w.step()
		w.equal(w.vm().Status.PodName, target.Name)
		// A controller that takes over here has only what is stored.
		w.restart()
		w.settle()
		w.equal(w.moves(), "Succeeded Completed")
		w.must(w.api.Get(w.Context(), client.ObjectKeyFromObject(away), away))
		w.equal(away.Status.Info.DowntimeMs, int64(7))
	})
}
