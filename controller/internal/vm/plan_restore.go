package vm

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/snapshot"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// A restore is a boot with Desired.Restore. The write that makes status.restore Restoring also drops the VM's pod, so
// every pod that the status names in that phase is a new one, and is told to restore. Its guest runs only once a
// reconcile has read back the phase Completed. So a restore is repeated after any failure, and never over newer data.

// origin is where a restore comes from.
type origin struct {
	// snapshot is nil if it does not exist.
	snapshot   *v1.VirtualMachineSnapshot
	repository runnerapi.Repository
	// unavailable is why the repository's Secret cannot be used, or nil.
	unavailable *runnerapi.Problem
}

func (in *input) restoring() bool {
	r := in.vm.Status.Restore
	return r != nil && r.Phase == v1.RestoreRunning
}

// resumedMemory returns the guest that the restore resumes, or nil.
func (in *input) resumedMemory() *v1.SnapshotMemory {
	if !in.restoring() || in.origin.snapshot == nil || in.vm.Status.Restore.Request.DisksOnly {
		return nil
	}
	return in.origin.snapshot.Status.Memory
}

// planRestore advances status.restore. It reports whether that is all that happens to the VM in this reconcile.
func (p *planner) planRestore() bool {
	r, from := p.vm.Status.Restore, p.vm.PendingRestore()
	if done := p.vm.Spec.RestoreFrom; done != nil && from == nil {
		// The value that a GitOps tool keeps putting back must not be forgotten.
		p.updated.Status.Restore.MarkDone(*done)
	}
	settled := r == nil || r.Phase == v1.RestoreCompleted || r.Phase == v1.RestoreCancelled
	switch {
	case from != nil && (settled || r.Request != *from):
		p.acceptRestore(*from)
		return true
	case settled:
		return false
	case from == nil && (r.Phase != v1.RestoreRunning || p.needsPod()):
		p.cancelRestore()
		return true
	case r.Phase == v1.RestoreRefused:
		return r.Required
	case r.Phase == v1.RestorePending:
		return p.beginRestore()
	case p.needsPod() && p.originObstacle() != "":
		p.setPending(v1.ReasonRestoring, p.originObstacle())
		p.requeue(p.now.Add(retryRefused))
		return true
	case p.current.Observed.Phase == runnerapi.Waiting && p.current.Observed.Snapshot == nil:
		// It would ignore the request, and boot.
		p.failRestoreAttempt(runnerapi.Result{Reason: runnerapi.ReasonSnapshotRefused, Message: runnerTooOld})
		return true
	default:
		return false
	}
}

const runnerTooOld = "the runner in spec.runnerImage is of a release without snapshots"

// cancelRestore is for a restore at which no runner is at work. A runner refuses to boot from a half-written volume.
func (p *planner) cancelRestore() {
	r := p.updated.Status.Restore
	if !r.Overwrite {
		// The VM is about to have data, which this request has never been allowed to replace.
		r.MarkDone(r.Request)
	}
	p.endRestore(v1.RestoreCancelled)
}

func (p *planner) endRestore(phase v1.RestorePhase) {
	r := p.updated.Status.Restore
	*r = v1.RestoreStatus{Request: r.Request, Phase: phase, ID: r.ID, EndTime: &p.now, Done: r.Done}
	translate.Condition(p.updated, v1.ConditionRestoreFailed, nil, p.now)
}

// acceptRestore records a new value of spec.restoreFrom.
func (p *planner) acceptRestore(from v1.RestoreFrom) {
	s := &p.vm.Status
	// A VM that is created with restoreFrom has no status yet.
	r := &v1.RestoreStatus{
		Request: from, Phase: v1.RestorePending, ID: fmt.Sprintf("%s-%d", p.vm.UID, p.vm.Generation),
		Overwrite: s.Phase != "", Required: s.Phase == "",
	}
	last := cmp.Or(s.Restore, &v1.RestoreStatus{})
	r.Done = last.Done
	if last.Required || p.restoring() {
		// With the same ID, a runner replaces what the earlier attempts wrote.
		r.ID, r.Overwrite, r.Required = last.ID, last.Overwrite, true
	}
	p.updated.Status.Restore = r
	translate.Condition(p.updated, v1.ConditionRestoreFailed, nil, p.now)
	if r.Required {
		p.restartToRestore()
	}
}

// beginRestore stops the VM, but only once nothing is known to be in the restore's way.
func (p *planner) beginRestore() bool {
	r := p.updated.Status.Restore
	if err := p.checkRestore(); err != nil {
		p.refuseRestore(fmt.Sprintf("snapshot %s cannot be restored: %v", r.Request.Snapshot, err))
		return r.Required
	}
	r.Message = cmp.Or(p.originObstacle(), p.workBeforeRestore())
	if r.Message == "" {
		r.Phase = v1.RestoreRunning
		p.restartToRestore()
		return true
	}
	if p.origin.unavailable != nil {
		p.requeue(p.now.Add(retryRefused))
	}
	if r.Required {
		p.setPending(v1.ReasonRestoring, r.Message)
	}
	return r.Required
}

func (p *planner) restartToRestore() {
	p.dropPod()
	if holdsClaims(p.vm) {
		// This adds no delay, and keeps other VMs away from the claims.
		p.updated.Status.Backoff = &v1.Backoff{Until: metav1.NewMicroTime(p.now.Time)}
	}
	p.setPending(v1.ReasonRestoring, "the VM starts from snapshot "+p.updated.Status.Restore.Request.Snapshot)
}

// checkRestore returns why the restore can never succeed, or nil.
func (in *input) checkRestore() error {
	s, disksOnly, runner := in.origin.snapshot, in.vm.Status.Restore.Request.DisksOnly, in.current.Observed
	switch {
	case s == nil || !s.Status.Phase.Ended():
		return nil
	case s.Status.Phase == v1.SnapshotFailed:
		return fmt.Errorf("it has failed: %s", s.Status.Message)
	case in.vm.Spec.RunnerImage != nil && runner.Phase == runnerapi.Running && runner.Snapshot == nil:
		return &runnerapi.Problem{Message: runnerTooOld}
	case disksOnly || s.Status.Memory == nil:
		return in.vm.CheckSnapshot(&s.Status, true)
	default:
		return cmp.Or(in.vm.CheckSnapshot(&s.Status, false), in.Acceleration.CheckResume(in.vm, s.Status.Memory))
	}
}

// originObstacle returns why no runner can be told to restore yet, or "".
func (in *input) originObstacle() string {
	switch s, name := in.origin.snapshot, in.vm.Status.Restore.Request.Snapshot; {
	case s == nil:
		return "snapshot " + name + " does not exist"
	case s.Status.Phase != v1.SnapshotReady:
		return "snapshot " + name + " is not ready"
	case in.origin.unavailable != nil:
		return in.origin.unavailable.Message
	default:
		return ""
	}
}

// workBeforeRestore returns what must end before the VM is stopped, or "". A snapshot that was asked for before a
// rollback must show the data from before it.
func (in *input) workBeforeRestore() string {
	if m := in.vm.Status.Migration; m != nil {
		return "migration " + m.Name + " must end first"
	}
	i := slices.IndexFunc(in.snapshots, func(s v1.VirtualMachineSnapshot) bool {
		return !s.Status.Phase.Ended() && s.DeletionTimestamp == nil
	})
	if i >= 0 && !in.vm.Status.Restore.Required {
		return "snapshot " + in.snapshots[i].Name + " must end, or be deleted, first"
	}
	return ""
}

func (p *planner) refuseRestore(why string) {
	r := p.updated.Status.Restore
	r.Phase, r.Message, r.EndTime = v1.RestoreRefused, why, &p.now
	translate.Condition(p.updated, v1.ConditionRestoreFailed,
		&runnerapi.Problem{Reason: runnerapi.ReasonSnapshotRefused, Message: why}, p.now)
	if r.Required {
		p.setPending(runnerapi.ReasonSnapshotRefused, why)
	}
}

// driveRestore adds the restore to the plan for a pod whose runner has not exited.
func (p *planner) driveRestore() {
	if !p.restoring() {
		return
	}
	r := p.updated.Status.Restore
	if p.originObstacle() != "" {
		// A desired state without the restore would let the guest run.
		p.currentDesired = nil
		p.requeue(p.now.Add(retryRefused))
	} else if p.currentDesired != nil {
		p.currentDesired.Restore = &runnerapi.Restore{
			ID: r.ID, SnapshotID: p.origin.snapshot.Status.ID, DisksOnly: r.Request.DisksOnly, Overwrite: r.Overwrite,
			From: runnerapi.SnapshotLocation{Name: p.origin.snapshot.Status.BackupName, Repository: &p.origin.repository},
		}
	}
	switch report := p.current.Observed.Restore; {
	case report == nil && p.originObstacle() != "":
		p.setPending(v1.ReasonRestoring, p.originObstacle())
	case report == nil || report.ID != r.ID || p.current.Unreachable != nil:
	case report.Written:
		if s := p.origin.snapshot; s != nil && s.Status.RestoreFrom != nil {
			r.MarkDone(*s.Status.RestoreFrom)
		}
		r.MarkDone(r.Request)
		p.endRestore(v1.RestoreCompleted)
	default:
		r.Progress = snapshot.Progress(r.Progress, report.Disk)
		p.setPending(v1.ReasonRestoring, "the disks of snapshot "+r.Request.Snapshot+" are being written")
	}
}

// failRestoreAttempt replaces the pod whatever the restart policy is, since no workload has run in it. Only a VM whose
// volumes are known to be untouched boots from them again.
func (p *planner) failRestoreAttempt(result runnerapi.Result) {
	r := p.updated.Status.Restore
	p.dropPod()
	if result.Reason == runnerapi.ReasonSnapshotRefused && !r.Required {
		p.refuseRestore(result.Message)
		p.setPending(v1.ReasonStarting, "the restore was refused, and the VM boots from its own volumes")
		return
	}
	r.Required, r.Message, r.Progress = true, result.Message, v1.Transfer{}
	translate.Condition(p.updated, v1.ConditionRestoreFailed,
		&runnerapi.Problem{Reason: result.Reason, Message: result.Message}, p.now)
	p.setPending(v1.ReasonRestoring,
		result.Message+"; the restore is repeated until spec.restoreFrom is changed or removed")
	p.backOff()
}
