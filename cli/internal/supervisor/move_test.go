package supervisor

import (
	"testing"

	"github.com/bellows-vm/bellows/internal/driver"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// The source may keep a VM only if the target cannot have it, and remove it only if the target does.
func TestTheSourceNeverGuessesTheOutcomeOfAMove(t *testing.T) {
	ended := &runnerapi.Result{}
	at := func(step runnerapi.MigrationStep) *runnerapi.Migration {
		return &runnerapi.Migration{ID: "id", Step: step, Failure: &runnerapi.Problem{}}
	}
	for name, source := range map[string]struct {
		runnerapi.Observed
		mayHaveCommitted bool
	}{
		"copying":     {runnerapi.Observed{Phase: runnerapi.Running, Migration: at(runnerapi.StepCopyingDisk)}, false},
		"rolled back": {runnerapi.Observed{Phase: runnerapi.Running, Migration: at(runnerapi.StepFailed)}, false},
		"post-copy":   {runnerapi.Observed{Phase: runnerapi.Running, Migration: at(runnerapi.StepPostCopy)}, true},
		"committed":   {runnerapi.Observed{Phase: runnerapi.Moved}, true},
		"dead":        {runnerapi.Observed{Phase: runnerapi.Ended, Result: ended}, true},
	} {
		for _, outcome := range []outcome{"", taken, refused} {
			for _, lost := range []bool{false, true} {
				view := driver.MigrationView{ID: "id", Source: source.Observed, SendRequested: true}
				if lost || outcome == refused {
					view.Target.Result = ended
				}
				got := decideMove(moveView{driver.DecideMigration(view), source.Observed, true, outcome, lost})
				if (got == leave) != (outcome == taken) ||
					got == stayHere && source.mayHaveCommitted && outcome != refused ||
					(got == endUnconfirmed) != (source.mayHaveCommitted && lost && outcome == "") {
					t.Errorf("source %s, outcome %q, lost %v: action %d", name, outcome, lost, got)
				}
			}
		}
	}
}
