package vm

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/cpulimit"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/wire"
	"github.com/bellows-vm/bellows/runner/internal/disk"
	"github.com/bellows-vm/bellows/runner/internal/guest"
)

// ended is the final state of a VM that did not migrate away.
type ended struct {
	carryover
	// inst is nil if there is no QEMU.
	inst   *instance
	result runnerapi.Result
}

func (c *carryover) end(inst *instance, result runnerapi.Result) state {
	return &ended{*c, inst, result}
}

// crashed ends a VM whose QEMU has exited unexpectedly.
func (c *carryover) crashed(inst *instance) state {
	failure := inst.qemu.Failure() // This waits for the last of the console's output.
	console := inst.consoleText()
	return c.end(inst, keepTrace(inst.r, crashResult(failure, console), console))
}

func (s *ended) run(_ context.Context, r *Runner) state {
	result := s.result
	r.Usage.End()
	if result.Reason == runnerapi.ReasonOOMKilled {
		r.Usage.AddFatalOOMKill()
	}
	s.release(r, s.inst)
	// A suspended VM outlives a runner that cannot start.
	cannotStart := result.Reason == runnerapi.ReasonStartFailed || result.Reason == runnerapi.ReasonSnapshotRefused
	if !cannotStart || !r.snapshots.Exists() {
		r.host.disks.Discard()
		discardSnapshot(r)
	}
	result.Started, result.Message = s.started, clip(result.Message)
	r.log.Info("the VM has ended", zap.String("reason", result.Reason), zap.String("message", result.Message))
	reportFinal(r, func(o *runnerapi.Observed) { o.Phase, o.Result, o.Workload.Running = runnerapi.Ended, &result, false })
	return nil
}

// release closes the instance, if there is one, and frees the network and the cgroup.
func (c *carryover) release(r *Runner, inst *instance) {
	if inst != nil {
		inst.close()
	}
	if c.net != nil {
		c.net.Close()
	}
	releaseCgroup(r)
}

func releaseCgroup(r *Runner) {
	if err := cpulimit.Release(r.opts.Dir); err != nil {
		r.log.Warn("cannot remove the VM's cgroup", zap.Error(err))
	}
}

// reportFinal reports a final state, and also writes it to a file for a driver that is not connected.
func reportFinal(r *Runner, change func(*runnerapi.Observed)) {
	var data []byte
	var err error
	r.Observed.Update(func(o *runnerapi.Observed) {
		change(o)
		data, err = finalState(*o)
	})
	if err == nil {
		err = os.WriteFile(r.opts.FinalFile, data, 0o600)
	}
	if err != nil {
		r.log.Warn("cannot write the runner's final state", zap.Error(err))
	}
}

const killedCode = 128 + 9

var stoppedEarly = runnerapi.Result{
	Reason: runnerapi.ReasonStopped, Message: "the VM was stopped before its workload started",
}

var halted = runnerapi.Result{Reason: runnerapi.ReasonGuestHalted, Message: "the guest halted, powered off or rebooted"}

func migrationFailure(err error) runnerapi.Result {
	return runnerapi.Result{Reason: runnerapi.ReasonMigrationFailed, Message: err.Error()}
}

func startFailure(err error) runnerapi.Result {
	result := runnerapi.Result{Reason: runnerapi.ReasonStartFailed, Message: err.Error()}
	if refusal, ok := errors.AsType[*guestapi.Error](err); ok && refusal.ExitCode != 0 {
		result.ExitCode = &refusal.ExitCode
	}
	if moved, ok := errors.AsType[*disk.MovedError](err); ok {
		result.MovedTo = moved.Claim
	}
	return result
}

// workloadResult is for a workload that exited by itself.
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

// stopResult is for a workload that was asked to stop.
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

// crashResult is for a QEMU that exited unexpectedly: with an error, or without one if the guest halted.
func crashResult(qemuFailure error, console string) runnerapi.Result {
	if qemuFailure != nil {
		return runnerapi.Result{Reason: runnerapi.ReasonQEMUFailed, Message: qemuFailure.Error()}
	}
	cause := lastLineAfter(console, panicMarker)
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
	return wire.Truncate(message, limit) + "..."
}

// finalState returns what a driver needs after the runner has exited, within the 4 KiB of a pod's
// termination message. It shortens messages in order to keep every usage record.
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
		if final.Result != nil {
			final.Result = new(*final.Result)
			final.Result.Trace = wire.Truncate(final.Result.Trace, keep/2)
			final.Result.Message = wire.Truncate(final.Result.Message, keep/2)
		}
		if m := final.Migration; m != nil && m.Failure != nil {
			final.Migration = new(*m)
			final.Migration.Failure = new(*m.Failure)
			final.Migration.Failure.Message = wire.Truncate(m.Failure.Message, keep/2)
		}
	}
}
