// Package snapshot reconciles VirtualMachineSnapshots. It is the only part of the controller that talks to a
// repository, where it reads manifests and removes snapshots. The data goes between the repository and the runners.
//
// This reconciler names an attempt in a snapshot's status. The VM's reconciler reads that back, and asks the runner for
// one attempt at a time. Between attempts the repository, and not a runner's report, says whether the snapshot exists.
// So a lost report or a restart of the controller costs nothing.
package snapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// active reports whether a snapshot is being taken, or waits only for its VM.
func active(s *v1.VirtualMachineSnapshot) bool {
	return !s.Status.Phase.Ended() && s.DeletionTimestamp == nil && s.Status.Reason != v1.ReasonRepositoryUnavailable
}

// attemptIsAt reports whether a snapshot's latest attempt is for the VM's current pod. vm may be nil.
func attemptIsAt(s *v1.VirtualMachineSnapshot, vm *v1.VirtualMachine) bool {
	a := s.Status.Attempt
	return a != nil && vm != nil && a.VMUID == vm.UID && a.PodName == vm.Status.PodName
}

func attemptID(s *v1.VirtualMachineSnapshot) string {
	return fmt.Sprintf("%s-%d", s.UID, s.Status.Attempt.Number)
}

// reportOn returns what a runner says about a snapshot's latest attempt, which may be nothing.
func reportOn(s *v1.VirtualMachineSnapshot, runner runnerapi.Observed) runnerapi.Snapshot {
	if r := runner.Snapshot; r != nil && s.Status.Attempt != nil && r.ID == attemptID(s) {
		return *r
	}
	return runnerapi.Snapshot{}
}

// Next returns the snapshot that a VM's runner should be asked for, or nil. That is the one that the runner reports
// on until its outcome is stored, and otherwise the oldest.
func Next(
	vm *v1.VirtualMachine, all []v1.VirtualMachineSnapshot, runner runnerapi.Observed,
) (next *v1.VirtualMachineSnapshot) {
	for i := range all {
		switch s := &all[i]; {
		case !active(s) || !attemptIsAt(s, vm):
		case reportOn(s, runner).ID != "":
			return s
		case next == nil,
			cmp.Or(s.CreationTimestamp.Compare(next.CreationTimestamp.Time), cmp.Compare(s.Name, next.Name)) < 0:
			next = s
		}
	}
	return next
}

// Request returns the request for a snapshot's latest attempt.
func Request(
	s *v1.VirtualMachineSnapshot, vm *v1.VirtualMachine, to runnerapi.Repository, scratchLimit units.Bytes,
) (*runnerapi.SnapshotRequest, error) {
	source, err := json.Marshal(&v1.VirtualMachine{
		TypeMeta: v1.TypeMeta(v1.KindVirtualMachine),
		// The owner tells this snapshot from any other of its name in the repository.
		ObjectMeta: metav1.ObjectMeta{
			Namespace: vm.Namespace, Name: vm.Name, Labels: vm.Labels, Annotations: vm.Annotations,
			OwnerReferences: ownedBy(s),
		},
		Spec: vm.Spec, Status: v1.VirtualMachineStatus{TLSSecretName: vm.Status.TLSSecretName},
	})
	return &runnerapi.SnapshotRequest{
		ID: attemptID(s), To: runnerapi.SnapshotLocation{Name: backupName(s), Repository: &to},
		DisksOnly: s.Spec.DisksOnly, VM: source, ScratchLimit: scratchLimit,
	}, err
}

func ownedBy(s *v1.VirtualMachineSnapshot) []metav1.OwnerReference {
	return []metav1.OwnerReference{{
		APIVersion: v1.GroupVersion.String(), Kind: v1.KindVirtualMachineSnapshot, Name: s.Name, UID: s.UID,
	}}
}

func backupName(s *v1.VirtualMachineSnapshot) string { return cmp.Or(s.Spec.BackupName, s.Name) }

// Progress returns the progress to store. It moves in steps of 5%, which bounds the writes that a copy causes.
func Progress(stored v1.Transfer, now runnerapi.Transfer) v1.Transfer {
	if stored.Total != 0 && int64(now.Transferred)-stored.Transferred < int64(now.Total)/20 {
		return stored
	}
	return v1.Transfer{Transferred: int64(now.Transferred), Remaining: int64(now.Remaining), Total: int64(now.Total)}
}

// byRestore indexes VMs by restoredBy.
const byRestore = "restore"

// restoredBy returns the names of the snapshots that a VM still needs.
func restoredBy(o client.Object) (names []string) {
	vm := o.(*v1.VirtualMachine)
	last := cmp.Or(vm.Status.Restore, &v1.RestoreStatus{})
	if from := vm.PendingRestore(); from != nil && (last.Request != *from || last.Phase != v1.RestoreRefused) {
		names = append(names, from.Snapshot)
	}
	if last.Phase == v1.RestoreRunning {
		names = append(names, last.Request.Snapshot)
	}
	return names
}

// Restorers returns the cached VMs that still need a snapshot.
func Restorers(ctx context.Context, cache client.Reader, s client.Object) ([]v1.VirtualMachine, error) {
	var vms v1.VirtualMachineList
	err := cache.List(ctx, &vms, client.InNamespace(s.GetNamespace()), client.MatchingFields{byRestore: s.GetName()})
	return vms.Items, err
}
