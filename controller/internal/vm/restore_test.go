package vm

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func (w *world) createRepository() {
	w.must(w.api.Create(w.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: v1.DefaultRepository},
		Data: map[string][]byte{
			"BELLOWS_REPOSITORY": []byte("s3://bucket"), "BELLOWS_REPOSITORY_PASSWORD": []byte("password"),
			"AWS_ENDPOINT_URL": []byte("http://127.0.0.1:1"), "AWS_ACCESS_KEY_ID": []byte("id"),
			"AWS_SECRET_ACCESS_KEY": []byte("key"),
		},
	}))
}

func (w *world) createSnapshot(name string, status v1.VirtualMachineSnapshotStatus) {
	status.Phase, status.BackupName = v1.SnapshotReady, name
	w.must(w.api.Create(w.Context(), &v1.VirtualMachineSnapshot{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: name}, Status: status,
	}))
}

// restoreFrom removes spec.restoreFrom if the name is empty.
func (w *world) restoreFrom(snapshot string) {
	vm := w.vm()
	vm.Spec.RestoreFrom = &v1.RestoreFrom{Snapshot: snapshot}
	if snapshot == "" {
		vm.Spec.RestoreFrom = nil
	}
	vm.Generation++
	w.must(w.api.Update(w.Context(), vm))
}

func (w *world) wantRestore(phase v1.RestorePhase, required bool) *v1.RestoreStatus {
	w.Helper()
	w.settle()
	w.settle()
	r := w.vm().Status.Restore
	w.equal(r.Phase, phase)
	w.equal(r.Required, required)
	return r
}

func TestANewVMNeverBootsWithoutItsSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.createVM(v1.VirtualMachineSpec{
			RestartPolicy: v1.RestartNever, RestoreFrom: &v1.RestoreFrom{Snapshot: "s"}, EnableAcceleration: new(false),
			Guest: v1.Guest{MemorySlots: v1.MemorySlots{Min: 1, Max: 8}},
		})
		w.settleAs(v1.ReasonRestoring, 0)
		w.createSnapshot("s", v1.VirtualMachineSnapshotStatus{
			Memory: &v1.SnapshotMemory{Size: v1.Size{CPUs: 1000, Memory: v1.Quantity(3 * units.GiB)}},
		})
		w.settleAs(v1.ReasonRestoring, 0)
		w.equal(w.again, retryRefused)
		w.createRepository()
		first := w.wantRestore(v1.RestoreRunning, true)
		w.equal(first.Overwrite, false)
		w.equal(pod.AnnotatedSize(w.onlyPod()).Memory, 3*units.GiB)

		for _, reason := range []string{runnerapi.ReasonSnapshotRefused, runnerapi.ReasonStartFailed} {
			w.exitWith(w.onlyPod(), reason)
			w.settleAs(v1.ReasonRestoring, 0)
			w.equal(w.reasonOf(v1.ConditionRestoreFailed), reason)
			time.Sleep(time.Minute)
			w.restart()
			w.equal(w.wantRestore(v1.RestoreRunning, true).ID, first.ID)
		}

		w.createSnapshot("misfit", v1.VirtualMachineSnapshotStatus{Volumes: []v1.SnapshotVolume{{Disk: "d"}}})
		w.restoreFrom("misfit")
		refused := w.wantRestore(v1.RestoreRefused, true)
		w.equal(refused.ID, first.ID)
		w.equal(refused.Overwrite, false)
		w.settleAs(runnerapi.ReasonSnapshotRefused, 0)
		w.restoreFrom("")
		w.settleAs(v1.ReasonStarting, 1)
		w.equal(w.reasonOf(v1.ConditionRestoreFailed), "")

		// A GitOps tool puts the field back, now that the VM has data.
		w.restoreFrom("misfit")
		w.wantRestore(v1.RestoreCancelled, false)
	})
}

func TestARollbackStopsTheVMOnlyWhenItCanBegin(t *testing.T) {
	w := newWorld(t)
	w.createRepository()
	w.createSnapshot("s", v1.VirtualMachineSnapshotStatus{})
	w.createSnapshot("emulated", v1.VirtualMachineSnapshotStatus{Memory: &v1.SnapshotMemory{Accelerator: "tcg"}})
	w.scheduled(v1.VirtualMachineSpec{})
	old := w.onlyPod()
	for snapshot, phase := range map[string]v1.RestorePhase{"absent": v1.RestorePending, "emulated": v1.RestoreRefused} {
		w.restoreFrom(snapshot)
		w.wantRestore(phase, false)
		w.equal(w.onlyPod().UID, old.UID)
	}

	w.restoreFrom("s")
	w.equal(w.wantRestore(v1.RestoreRunning, false).Overwrite, true)
	w.equal(w.onlyPod().UID != old.UID, true)
	w.exitWith(w.onlyPod(), runnerapi.ReasonSnapshotRefused)
	w.wantRestore(v1.RestoreRefused, false)
	w.settleAs(v1.ReasonStarting, 1)
}

func TestAfterAnAttemptThatMayHaveWrittenNoRefusalIsFinal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.createRepository()
		w.createSnapshot("s", v1.VirtualMachineSnapshotStatus{})
		w.scheduled(v1.VirtualMachineSpec{})
		w.restoreFrom("s")
		w.wantRestore(v1.RestoreRunning, false)
		for _, reason := range []string{runnerapi.ReasonQEMUFailed, runnerapi.ReasonSnapshotRefused} {
			w.exitWith(w.onlyPod(), reason)
			w.settle()
			time.Sleep(time.Minute)
			w.wantRestore(v1.RestoreRunning, true)
		}
	})
}

func TestGoingBackToACompletedRequestRestoresNothing(t *testing.T) {
	w := newWorld(t)
	w.createRepository()
	w.createSnapshot("s", v1.VirtualMachineSnapshotStatus{})
	w.scheduled(v1.VirtualMachineSpec{})
	old := w.onlyPod()
	w.editStatus(func(s *v1.VirtualMachineStatus) {
		s.Restore = &v1.RestoreStatus{
			Request: v1.RestoreFrom{Snapshot: "later"}, Phase: v1.RestoreCompleted,
			Done: []v1.RestoreFrom{{Snapshot: "s"}, {Snapshot: "later"}},
		}
	})
	for _, snapshot := range []string{"s", "", "s", "typo", "other-typo", "s", "typo", "", "s"} {
		w.restoreFrom(snapshot)
		w.settle()
		w.equal(w.onlyPod().UID, old.UID)
	}
	w.equal(w.wantRestore(v1.RestoreCancelled, false).Done[1].Snapshot, "s")
}

func TestARollbackWhosePodNeverStartsCanBeGivenUp(t *testing.T) {
	w := newWorld(t)
	w.createRepository()
	w.createSnapshot("s", v1.VirtualMachineSnapshotStatus{})
	w.scheduled(v1.VirtualMachineSpec{})
	w.restoreFrom("s")
	w.wantRestore(v1.RestoreRunning, false)
	w.restoreFrom("")
	w.equal(len(w.wantRestore(v1.RestoreCancelled, false).Done), 0)
}

func TestANewVMHoldsNoClaimsUntilItHasAPod(t *testing.T) {
	w := newWorld(t)
	w.createVM(v1.VirtualMachineSpec{RestoreFrom: &v1.RestoreFrom{Snapshot: "absent"}})
	w.wantRestore(v1.RestorePending, true)
	w.equal(holdsClaims(w.vm()), false)
}

// restoringVM is a VM whose runner is in that phase, and has said that about the restore.
func restoringVM(phase runnerapi.Phase, report *runnerapi.RestoreStatus) *input {
	in := runningVM()
	in.vm.Spec.RestoreFrom = &v1.RestoreFrom{Snapshot: "s"}
	in.vm.Status.Phase = v1.Pending
	in.vm.Status.Restore = &v1.RestoreStatus{Request: *in.vm.Spec.RestoreFrom, Phase: v1.RestoreRunning, ID: "id"}
	in.origin.snapshot = &v1.VirtualMachineSnapshot{
		Status: v1.VirtualMachineSnapshotStatus{
			Phase: v1.SnapshotReady, BackupName: "b", ID: "content", RestoreFrom: &v1.RestoreFrom{Snapshot: "first"},
		},
	}
	in.current.Observed = runnerapi.Observed{Phase: phase, Snapshot: &runnerapi.Snapshot{}, Restore: report}
	return in
}

func TestAGuestRunsOnlyOnceItsRestoreIsStoredAsCompleted(t *testing.T) {
	in := restoringVM(runnerapi.Booting, &runnerapi.RestoreStatus{ID: "id", Written: true})
	first := makePlan(in)
	if r := first.currentDesired.Restore; r == nil || r.ID != "id" || r.From.Name != "b" || r.SnapshotID != "content" {
		t.Errorf("before the status is stored, the runner is told %+v", r)
	}
	in.vm = first.updated
	if second := makePlan(in); second.currentDesired.Restore != nil || in.vm.Status.Restore.Phase != v1.RestoreCompleted {
		t.Errorf("after %+v is stored, it is told %+v", in.vm.Status.Restore, second.currentDesired.Restore)
	}
	in.vm.Spec.RestoreFrom = in.origin.snapshot.Status.RestoreFrom
	if in.vm.PendingRestore() != nil {
		t.Error("the original's manifest would roll the restored VM back")
	}
}

func TestNoRunnerOfARestoreIsToldToBoot(t *testing.T) {
	for name, spoil := range map[string]edit{
		"the Secret is gone":   func(in *input) { in.origin.unavailable = &runnerapi.Problem{Message: "gone"} },
		"the snapshot is gone": func(in *input) { in.origin.snapshot = nil },
		"the runner is old":    func(in *input) { in.current.Observed.Snapshot = nil },
		"the field is removed": func(in *input) { in.vm.Spec.RestoreFrom = nil },
		"the field is changed": func(in *input) { in.vm.Spec.RestoreFrom = &v1.RestoreFrom{Snapshot: "other"} },
	} {
		in := restoringVM(runnerapi.Waiting, nil)
		spoil(in)
		if d := makePlan(in).currentDesired; d != nil && d.Restore == nil {
			t.Errorf("%s, and the runner boots", name)
		}
	}
}

func TestARollbackWaitsForAMigrationAndForAnEarlierSnapshot(t *testing.T) {
	for want, busy := range map[string]edit{
		"migration m": atStage(v1.StageSending, v1.TurnSend),
		"snapshot before": func(in *input) {
			in.vm.Status.Phase = v1.Pending
			in.snapshots = []v1.VirtualMachineSnapshot{{
				ObjectMeta: metav1.ObjectMeta{Name: "before"},
				Status:     v1.VirtualMachineSnapshotStatus{Reason: v1.ReasonRepositoryUnavailable},
			}}
		},
	} {
		in := restoringVM(runnerapi.Running, nil)
		in.vm.Status.Phase, in.vm.Status.Restore.Phase = v1.Running, v1.RestorePending
		busy(in)
		s := makePlan(in).updated.Status
		if s.PodName != in.vm.Status.PodName || !strings.Contains(s.Restore.Message, want) {
			t.Errorf("with %s, the pod is %q and the restore %+v", want, s.PodName, s.Restore)
		}
	}
}

func TestOnlyAMigrationsSourceIsAskedForASnapshot(t *testing.T) {
	in := runningVM()
	atStage(v1.StageReserving, v1.TurnReserve)(in)
	in.snapshotRequest = &runnerapi.SnapshotRequest{ID: "id"}
	if p := makePlan(in); p.currentDesired.Snapshot != in.snapshotRequest || p.targetDesired.Snapshot != nil {
		t.Errorf("the source gets %v, and the target %v", p.currentDesired.Snapshot, p.targetDesired.Snapshot)
	}
}
