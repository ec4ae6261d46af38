package vm

import (
	"context"
	"errors"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/kube"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/controller/internal/snapshot"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// restorers returns the VMs that wait for a snapshot.
func (r *Reconciler) restorers(ctx context.Context, s client.Object) (requests []ctrl.Request) {
	vms, err := snapshot.Restorers(ctx, r.Client, s)
	if err != nil {
		ctrl.Log.Error(err, "cannot find the VMs that restore a snapshot", "snapshot", s.GetName())
	}
	for i := range vms {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&vms[i])})
	}
	return requests
}

// loadOrigin reads the snapshot of a restore that has not ended, and its repository's Secret.
func (p *pass) loadOrigin(ctx context.Context) error {
	r := p.stored.Restore
	if r == nil || r.Phase.Ended() {
		return nil
	}
	s := &v1.VirtualMachineSnapshot{}
	err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.key.Namespace, Name: r.Request.Snapshot}, s)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	p.origin.snapshot = s
	p.origin.repository, p.origin.unavailable, err = p.Repositories.Of(ctx, s)
	return err
}

// loadSnapshotRequest leaves the request out if the repository's Secret is unusable, which the snapshot's own
// reconciler reports.
func (p *pass) loadSnapshotRequest(ctx context.Context) error {
	s := snapshot.Next(p.vm, p.snapshots, p.current.Observed)
	if s == nil || p.current.pod == nil {
		return nil
	}
	repository, unavailable, err := p.Repositories.Of(ctx, s)
	if err != nil || unavailable != nil {
		p.requeue(p.now.Add(retryRefused))
		return err
	}
	p.snapshotRequest, err = snapshot.Request(s, p.vm, repository, pod.ScratchLimit(p.vm, p.current.pod))
	return err
}

// createBackup takes any failure as a refusal, as createMigration does.
func (p *pass) createBackup(ctx context.Context, b *v1.VirtualMachineSnapshot) *runnerapi.Problem {
	if b == nil {
		return nil
	}
	if err := p.Client.Create(ctx, b); client.IgnoreAlreadyExists(err) != nil {
		return runnerapi.Problemf(runnerapi.ReasonSnapshotRefused, "cannot create a VirtualMachineSnapshot: %v", err)
	}
	return nil
}

// expireBackups deletes backups together with their data. A failure does not keep the VM's status from updating.
func (p *pass) expireBackups(ctx context.Context, backups []*v1.VirtualMachineSnapshot) {
	var failed error
	for _, b := range backups {
		doomed := b.DeepCopy()
		doomed.Spec.DeletionPolicy = v1.DeleteData
		err := p.Client.Patch(ctx, doomed, kube.LockedPatch(b))
		if err == nil {
			err = kube.Delete(ctx, p.Client, doomed)
		}
		if err == nil && b.Status.Phase == v1.SnapshotReady {
			kube.Normal(v1.EventBackupExpired, "backup %s is removed: newer ones replace it", b.Name).Emit(p.Events, p.vm)
		}
		failed = errors.Join(failed, kube.IgnoreRace(err))
	}
	if failed != nil {
		kube.Warning(v1.EventBackupNotExpired, "%v", failed).Emit(p.Events, p.vm)
		p.requeue(p.now.Add(retryRefused))
	}
}
