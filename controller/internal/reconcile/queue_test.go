package reconcile

import (
	"testing"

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
