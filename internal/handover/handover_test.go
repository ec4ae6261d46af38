package handover_test

import (
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/internal/handover"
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
	fetching  = observed{Phase: runnerapi.Receiving, Migration: &runnerapi.Migration{ID: "m", Step: runnerapi.StepPostCopy, PostCopy: true}}
	starved   = observed{Phase: runnerapi.Ended, Result: ended.Result, Migration: &runnerapi.Migration{ID: "m", Step: runnerapi.StepFailed, PostCopy: true}}
	ended     = observed{Phase: runnerapi.Ended, Result: &runnerapi.Result{Reason: runnerapi.ReasonQEMUFailed}}
	late      = &runnerapi.Problem{Reason: "Late"}
)

func TestDecide(t *testing.T) {
	for _, c := range []struct {
		name           string
		source, target observed
		sent           bool
		giveUp         *runnerapi.Problem
		action         handover.Action
		reason         string
	}{
		{"target starts", idle, unheard, false, nil, handover.Wait, ""},
		{"target listens", idle, listening, false, nil, handover.Send, ""},
		{"earlier attempt failed", rolledBack("earlier", "TimedOut"), listening, false, nil, handover.Send, ""},
		{"copy goes on", copying, received, true, nil, handover.Send, ""},
		{"driver has restarted", unheard, unheard, true, nil, handover.Send, ""},
		{"given up before sending", idle, listening, false, late, handover.Abandon, "Late"},
		{"target ends before sending", idle, ended, false, nil, handover.Abandon, "TargetFailed"},
		{"given up while sending", copying, received, true, late, handover.Cancel, "Late"},
		{"target ends while sending", copying, ended, true, nil, handover.Cancel, "TargetFailed"},
		{"source cancels as told", rolledBack("m", "Cancelled"), ended, true, late, handover.Abandon, "Late"},
		{"source cancels for the target", rolledBack("m", "Cancelled"), ended, true, nil, handover.Abandon, "TargetFailed"},
		{"source cancels unasked", rolledBack("m", "Cancelled"), received, true, nil, handover.Abandon, "Cancelled"},
		{"source fails", rolledBack("m", "TimedOut"), ended, true, late, handover.Abandon, "TimedOut"},
		{"source ends before it is told", ended, listening, false, nil, handover.Abandon, "SourceEnded"},
		{"source ends, perhaps after committing", ended, received, true, nil, handover.Wait, ""},
		{"source ends, and the target has had its time", ended, received, true, late, handover.Abandon, "SourceEnded"},
		{"commit is lost", moved, received, true, nil, handover.Relay, ""},
		{"given up too late", moved, received, true, late, handover.Relay, ""},
		{"target ends after the commit", moved, ended, true, nil, handover.Switch, "LostAfterCommit"},
		{"post-copy outlasts the deadline", serving, fetching, true, late, handover.Relay, ""},
		{"target reports post-copy first", copying, fetching, true, late, handover.Relay, ""},
		{"source has sent the last page", moved, fetching, true, nil, handover.Relay, ""},
		{"source ends, perhaps after the last page", ended, fetching, true, late, handover.Relay, ""},
		{"target ends during post-copy", serving, ended, true, nil, handover.Switch, "PostCopyFailed"},
		{"source's node dies during post-copy", unheard, starved, true, nil, handover.Switch, "PostCopyFailed"},
		{"post-copy is over", serving, arrived, true, nil, handover.Switch, ""},
		{"target reports first", copying, arrived, true, late, handover.Switch, ""},
		{"target runs and source is gone", ended, idle, true, nil, handover.Switch, ""},
	} {
		d := handover.Decide(handover.View{ID: "m", Source: c.source, Target: c.target, Sent: c.sent, GiveUp: c.giveUp})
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
func TestUndecidedSourceKeepsItsTargetAndIsNotSpokenFor(t *testing.T) {
	sources := []observed{unheard, idle, rolledBack("earlier", "Cancelled"), {Phase: runnerapi.Stopping}}
	for _, step := range []runnerapi.MigrationStep{"connecting", "copying-disk", "copying-memory", "switching"} {
		sources = append(sources, at(runnerapi.Running, step))
	}
	for i, source := range sources {
		for j, target := range []observed{unheard, listening, received, at(runnerapi.Receiving, runnerapi.StepFailed), arrived, idle, ended} {
			for _, giveUp := range []*runnerapi.Problem{nil, late} {
				d := handover.Decide(handover.View{ID: "m", Source: source, Target: target, Sent: true, GiveUp: giveUp})
				if d.Action == handover.Abandon || d.Action == handover.Relay {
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
		d := handover.Decide(handover.View{ID: "m", Source: source, Target: listening, Sent: true, GiveUp: late})
		if !strings.Contains(d.Problem.Message, "cannot do post-copy: no device") {
			t.Errorf("%s: the message is %q", reason, d.Problem.Message)
		}
	}
}
