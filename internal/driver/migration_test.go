package driver_test

import (
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/internal/driver"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

type observed = runnerapi.Observed

func at(phase runnerapi.Phase, step runnerapi.MigrationStep) observed {
	return observed{Phase: phase, Migration: &runnerapi.Migration{ID: "m", Step: step}}
}

func rolledBack(id, reason string) observed {
	return observed{Phase: runnerapi.Running, Migration: &runnerapi.Migration{
		ID: id, Step: runnerapi.StepFailed, Failure: &runnerapi.Problem{Reason: reason},
	}}
}

var (
	unheard   = observed{}
	idle      = observed{Phase: runnerapi.Running}
	copying   = at(runnerapi.Running, runnerapi.StepCopyingMemory)
	moved     = at(runnerapi.Moved, runnerapi.StepCommitted)
	listening = at(runnerapi.Receiving, runnerapi.StepListening)
	received  = at(runnerapi.Receiving, runnerapi.StepReceived)
	arrived   = at(runnerapi.Receiving, runnerapi.StepCompleted)
	serving   = at(runnerapi.Running, runnerapi.StepPostCopy)
	fetching  = observed{
		Phase: runnerapi.Receiving, Migration: &runnerapi.Migration{ID: "m", Step: runnerapi.StepPostCopy, PostCopy: true},
	}
	starved = observed{
		Phase: runnerapi.Ended, Result: ended.Result,
		Migration: &runnerapi.Migration{ID: "m", Step: runnerapi.StepFailed, PostCopy: true},
	}
	ended = observed{Phase: runnerapi.Ended, Result: &runnerapi.Result{Reason: runnerapi.ReasonQEMUFailed}}
	late  = &runnerapi.Problem{Reason: "Late"}
)

func TestDecide(t *testing.T) {
	for _, c := range []struct {
		name           string
		source, target observed
		sent           bool
		giveUp         *runnerapi.Problem
		action         driver.Action
		reason         string
	}{
		{"target starts", idle, unheard, false, nil, driver.Wait, ""},
		{"target listens", idle, listening, false, nil, driver.Send, ""},
		{"earlier attempt failed", rolledBack("earlier", "TimedOut"), listening, false, nil, driver.Send, ""},
		{"copy goes on", copying, received, true, nil, driver.Send, ""},
		{"driver has restarted", unheard, unheard, true, nil, driver.Send, ""},
		{"given up before sending", idle, listening, false, late, driver.StopTarget, "Late"},
		{"target ends before sending", idle, ended, false, nil, driver.StopTarget, "TargetFailed"},
		{"given up while sending", copying, received, true, late, driver.CancelSource, "Late"},
		{"target ends while sending", copying, ended, true, nil, driver.CancelSource, "TargetFailed"},
		{"source cancels as told", rolledBack("m", "Cancelled"), ended, true, late, driver.StopTarget, "Late"},
		{"source cancels for the target", rolledBack("m", "Cancelled"), ended, true, nil, driver.StopTarget, "TargetFailed"},
		{"source cancels unasked", rolledBack("m", "Cancelled"), received, true, nil, driver.StopTarget, "Cancelled"},
		{"source fails", rolledBack("m", "TimedOut"), ended, true, late, driver.StopTarget, "TimedOut"},
		{"source ends before it is told", ended, listening, false, nil, driver.StopTarget, "SourceEnded"},
		{"source ends, perhaps after committing", ended, received, true, nil, driver.Wait, ""},
		{"source ends, and the target has had its time", ended, received, true, late, driver.StopTarget, "SourceEnded"},
		{"commit is lost", moved, received, true, nil, driver.RelayCommit, ""},
		{"given up too late", moved, received, true, late, driver.RelayCommit, ""},
		{"target ends after the commit", moved, ended, true, nil, driver.AdoptTarget, "LostAfterCommit"},
		{"post-copy outlasts the deadline", serving, fetching, true, late, driver.RelayCommit, ""},
		{"target reports post-copy first", copying, fetching, true, late, driver.RelayCommit, ""},
		{"source has sent the last page", moved, fetching, true, nil, driver.RelayCommit, ""},
		{"source ends, perhaps after the last page", ended, fetching, true, late, driver.RelayCommit, ""},
		{"target ends during post-copy", serving, ended, true, nil, driver.AdoptTarget, "PostCopyFailed"},
		{"source's node dies during post-copy", unheard, starved, true, nil, driver.AdoptTarget, "PostCopyFailed"},
		{"post-copy is over", serving, arrived, true, nil, driver.AdoptTarget, ""},
		{"target reports first", copying, arrived, true, late, driver.AdoptTarget, ""},
		{"target runs and source is gone", ended, idle, true, nil, driver.AdoptTarget, ""},
	} {
		d := driver.DecideMigration(driver.MigrationView{
			ID: "m", Source: c.source, Target: c.target, SendRequested: c.sent, AbortReason: c.giveUp,
		})
		reason := ""
		if d.Problem != nil {
			reason = d.Problem.Reason
		}
		if d.Action != c.action || reason != c.reason {
			t.Errorf("%s: got action %d, %q; want %d, %q", c.name, d.Action, reason, c.action, c.reason)
		}
	}
}

// A driver's view lags, so a source that was told to send may have committed whatever it last said.
func TestAnUndecidedSourceKeepsItsTargetAndGetsNoRelay(t *testing.T) {
	sources := []observed{unheard, idle, rolledBack("earlier", "Cancelled"), {Phase: runnerapi.Stopping}}
	for _, step := range []runnerapi.MigrationStep{"connecting", "copying-disk", "copying-memory", "switching"} {
		sources = append(sources, at(runnerapi.Running, step))
	}
	for i, source := range sources {
		for j, target := range []observed{unheard, listening, received, at(runnerapi.Receiving, runnerapi.StepFailed),
			arrived, idle, ended} {
			for _, giveUp := range []*runnerapi.Problem{nil, late} {
				d := driver.DecideMigration(driver.MigrationView{
					ID: "m", Source: source, Target: target, SendRequested: true, AbortReason: giveUp,
				})
				if d.Action == driver.StopTarget || d.Action == driver.RelayCommit {
					t.Errorf("source %d, target %d, giving up %v: action %d", i, j, giveUp, d.Action)
				}
			}
		}
	}
}

func TestFailureSaysWhyThereWasNoPostCopy(t *testing.T) {
	for _, reason := range []string{"Cancelled", "PauseTooLong"} {
		source := rolledBack("m", reason)
		source.Migration.NoPostCopy = "no device"
		d := driver.DecideMigration(driver.MigrationView{
			ID: "m", Source: source, Target: listening, SendRequested: true, AbortReason: late,
		})
		if !strings.Contains(d.Problem.Message, "cannot do post-copy: no device") {
			t.Errorf("%s: the message is %q", reason, d.Problem.Message)
		}
	}
}
