package vm

import (
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// action is what a running or a suspended VM does next.
type action string

const (
	actionWait            action = "wait"
	actionCrash           action = "crash"
	actionFlushLogs       action = "flush the logs"
	actionStop            action = "stop"
	actionResize          action = "resize"
	actionSend            action = "send"
	actionRejectMigration action = "reject the migration"
	actionStartSnapshot   action = "start a snapshot"
	actionCapture         action = "capture the snapshot"
	actionResume          action = "resume"
)

type runningInputs struct {
	qemuExited, workloadDone, stop bool
	// migration is requested, and has not been attempted.
	migration *runnerapi.Outgoing
	// resizePending is whether a resize is due, and resizeCanWait whether a migration may go before it.
	resizePending, resizeCanWait bool
	// snapshot is the stage of the one in progress, and newSnapshot whether another is requested.
	snapshot    snapshotStage
	newSnapshot bool
}

// nextWhileRunning chooses the most urgent action. If there is none, decideSuspend applies.
func nextWhileRunning(in runningInputs) action {
	switch m := in.migration; {
	case in.qemuExited:
		return actionCrash
	case in.workloadDone:
		return actionFlushLogs
	case in.stop:
		return actionStop
	case m != nil && (m.OnlyIfSuspended || m.Cancel && in.snapshot != noSnapshot):
		return actionRejectMigration
	case m != nil && in.snapshot == noSnapshot && (m.Cancel || !in.resizePending || in.resizeCanWait):
		// A cancelled migration fails at once, which is the reply that the driver is waiting for.
		return actionSend
	case in.resizePending:
		return actionResize
	case in.snapshot == snapshotReady:
		return actionCapture
	case in.snapshot == noSnapshot && in.newSnapshot:
		return actionStartSnapshot
	default:
		return actionWait
	}
}

type suspendInputs struct {
	suspendRequested, resumeRequested bool
	// ready is the workload's readiness, and idle whether the VM has been ready and idle for long enough.
	ready, idle bool
	// client describes a request in flight, and clientSent is whether any client has just sent more.
	client     string
	clientSent bool
	// waited is the age of the suspend request, and err why the clients could not be observed.
	waited time.Duration
	err    error
	// snapshot is whether one is in progress.
	snapshot bool
}

// decideSuspend reports whether to suspend a running VM now, and whether the driver's request needs no more work.
func decideSuspend(in suspendInputs) (suspend, requestDone bool, failure error) {
	switch {
	case !in.suspendRequested:
		return in.idle && !in.snapshot, in.resumeRequested, in.err
	case in.snapshot:
		return false, false, nil
	case !in.ready: // No Service would send it the traffic that wakes it.
		return false, false, nil
	case in.err != nil:
		return false, true, in.err
	case in.client == "" || in.clientSent:
		// Waiting for a client that keeps sending gains nothing. The VM resumes at once for its requests.
		return true, false, nil
	case in.waited < suspendTimeout:
		return false, false, nil
	default:
		return false, true, fmt.Errorf("still busy after %s (%s): close that connection, or try later",
			suspendTimeout, in.client)
	}
}

type suspendedInputs struct {
	now  time.Time
	spec runnerapi.SleepSpec
	// number is that of this suspend.
	number          int64
	stop, migration bool
	// wokenAt is zero until something wakes the VM, and retryAt until a resume has failed.
	wokenAt, retryAt time.Time
}

// nextWhileSuspended also returns when time alone will change the action, or zero if it never will.
func nextWhileSuspended(in suspendedInputs) (next action, recheck time.Time) {
	approved := !in.spec.NeedsApproval || in.spec.ApprovedSuspend == in.number
	if !in.wokenAt.IsZero() && (approved || in.spec.ApprovalTimeout != 0) {
		recheck = in.retryAt
		if anyway := in.wokenAt.Add(in.spec.ApprovalTimeout.Duration()); !approved && anyway.After(recheck) {
			recheck = anyway
		}
		if !in.now.Before(recheck) {
			return actionResume, time.Time{}
		}
	}
	switch {
	case in.stop:
		return actionStop, recheck
	case in.migration:
		return actionSend, recheck
	default:
		return actionWait, recheck
	}
}

// wakeReason returns why a suspended VM must resume, or "". packet is the wake proxy's reason.
func wakeReason(d runnerapi.Desired, lastRequest, packet string, newSession bool) string {
	switch {
	case packet != "":
		return packet
	case newSession:
		return "an exec, SSH or console session was opened"
	case newSleepRequest(d.Sleep, lastRequest) && !d.Sleep.Suspend:
		return "it was asked to resume"
	case d.Stop && !d.Sleep.NeedsApproval:
		return "it must shut down"
	default:
		return ""
	}
}

func newSleepRequest(spec runnerapi.SleepSpec, last string) bool {
	return spec.RequestToken != "" && spec.RequestToken != last
}

// regrowthTimeout is how long a driver that is not looking for capacity has to give a resumed VM its size back.
const regrowthTimeout = time.Minute

// regrowthOver reports whether the wait for a size is over: the VM has it, or will not get it. If not, it
// returns the new deadline, which is zero while the driver looks for capacity.
func regrowthOver(size runnerapi.Size, has runnerapi.Resources, d desired, deadline, now time.Time) (bool, time.Time) {
	switch {
	case has.OnlineMemory >= size.Memory && has.Requested.Covers(size), has.Failure != nil, d.Autoscaling != nil:
		return true, time.Time{}
	case d.awaitsCapacity():
		return false, time.Time{}
	case deadline.IsZero():
		return false, now.Add(regrowthTimeout)
	case now.Before(deadline):
		return false, deadline
	default:
		return true, time.Time{}
	}
}
