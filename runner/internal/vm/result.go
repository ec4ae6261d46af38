package vm

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/guest"
)

const killedCode = 128 + 9

var stoppedEarly = runnerapi.Result{
	Reason: runnerapi.ReasonStopped, Message: "the VM was stopped before its workload started",
}

var halted = runnerapi.Result{Reason: runnerapi.ReasonGuestHalted, Message: "the guest halted, powered off or rebooted"}

func startFailure(err error) runnerapi.Result {
	result := runnerapi.Result{Reason: runnerapi.ReasonStartFailed, Message: err.Error()}
	if refusal, ok := errors.AsType[*guestapi.Error](err); ok && refusal.ExitCode != 0 {
		result.ExitCode = &refusal.ExitCode
	}
	return result
}

// workloadResult is for a workload that ended by itself.
func workloadResult(exit *guestapi.Exit) runnerapi.Result {
	if exit == nil {
		return runnerapi.Result{
			Reason: runnerapi.ReasonGuestHalted, Message: "the guest halted without saying how its workload ended",
		}
	}
	if exit.Halted {
		return halted
	}
	result := runnerapi.Result{Reason: runnerapi.ReasonWorkloadFailed, Message: exit.Describe(), ExitCode: &exit.Code}
	switch {
	case exit.Code == 0:
		result.Reason = runnerapi.ReasonCompleted
	case exit.OOMKilled:
		result.Reason = runnerapi.ReasonOOMKilled
	}
	return result
}

// stopResult is for a workload that was asked to end.
func stopResult(exit *guestapi.Exit) runnerapi.Result {
	result := runnerapi.Result{Reason: runnerapi.ReasonStopped, Message: "the VM was stopped"}
	if exit == nil {
		return result
	}
	result.ExitCode = &exit.Code
	if exit.Code == killedCode && !exit.OOMKilled {
		result.Message += "; the workload did not end within its grace period, and was killed"
	}
	return result
}

// crashResult is for a QEMU that ended unasked, with an error or, when the guest did, without.
func crashResult(qemuFailure error, console string) runnerapi.Result {
	if qemuFailure != nil {
		return runnerapi.Result{Reason: runnerapi.ReasonQEMUFailed, Message: qemuFailure.Error()}
	}
	cause := lastLineAfter(console, "Kernel panic - not syncing: ")
	if cause == "" {
		return halted
	}
	if why := lastLineAfter(console, "bellows-agent: fatal: "); why != "" {
		cause = "its agent failed: " + why
	}
	return runnerapi.Result{Reason: runnerapi.ReasonGuestPanicked, Message: "the guest's kernel panicked: " + cause}
}

func lastLineAfter(text, marker string) string {
	at := strings.LastIndex(text, marker)
	if at < 0 {
		return ""
	}
	line, _, _ := strings.Cut(text[at+len(marker):], "\n")
	return guest.Printable(strings.TrimSpace(line))
}

// clip keeps a message small enough for a pod's termination message.
func clip(message string) string {
	const limit = 1000
	if len(message) <= limit {
		return message
	}
	return strings.ToValidUTF8(message[:limit], "") + "..."
}

// finalState returns what is needed after a runner's end, within the 4 KiB of a pod's
// termination message. Words give way to usage.
func finalState(o runnerapi.Observed) ([]byte, error) {
	const limit = 4096
	final := runnerapi.Observed{Phase: o.Phase, Result: o.Result, Migration: o.Migration, OOMKills: o.OOMKills}
	if u := o.Usage; u != nil && len(u.Records) > 0 {
		final.Usage = &runnerapi.Usage{Boot: u.Boot, Records: u.Records}
	}
	for keep := limit; ; keep /= 2 {
		data, err := json.Marshal(final)
		if err != nil || len(data) <= limit || keep == 0 {
			return data, err
		}
		cut := func(text string) string { return strings.ToValidUTF8(text[:min(len(text), keep/2)], "") }
		if final.Result != nil {
			final.Result = new(*final.Result)
			final.Result.Message = cut(final.Result.Message)
		}
		if m := final.Migration; m != nil && m.Failure != nil {
			final.Migration = new(*m)
			final.Migration.Failure = &runnerapi.Problem{Reason: m.Failure.Reason, Message: cut(m.Failure.Message)}
		}
	}
}
