package vm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// backupStartTimeout is how long a backup may wait for its VM before that is reported.
const backupStartTimeout = time.Hour

// planBackups carries out spec.backup. A backup that is due waits until the VM is up and the last one has ended.
func (p *planner) planBackups() {
	s := &p.updated.Status
	if p.vm.Spec.Backup == nil {
		s.Backup = nil
		translate.Condition(p.updated, v1.ConditionBackupFailed, nil, p.now)
		return
	}
	s.Backup = cmp.Or(s.Backup, &v1.BackupStatus{})
	s.Backup.LastScheduleTime = cmp.Or(s.Backup.LastScheduleTime, new(p.now.Rfc3339Copy()))

	backups := p.scheduledBackups()
	var unfinished *v1.VirtualMachineSnapshot
	var failure *runnerapi.Problem
	for _, b := range backups {
		switch b.Status.Phase {
		case v1.SnapshotReady:
			recordNewest(&s.Backup.LastSuccess, v1.BackupResult{Name: b.Name, Time: *cmp.Or(b.Status.Time, &p.now)})
		case v1.SnapshotFailed:
			recordNewest(&s.Backup.LastFailure,
				v1.BackupResult{Name: b.Name, Time: b.CreationTimestamp, Message: b.Status.Message})
		default:
			unfinished = b
		}
	}
	if bad, good := s.Backup.LastFailure, s.Backup.LastSuccess; bad != nil && (good == nil || bad.Name > good.Name) {
		failure = runnerapi.Problemf(runnerapi.ReasonSnapshotFailed, "backup %s: %s", bad.Name, bad.Message)
	}
	switch b := unfinished; {
	case b == nil || b.Status.Phase != v1.SnapshotPending:
	case b.Status.Reason == v1.ReasonRepositoryUnavailable, b.Status.Reason == v1.ReasonSecretRefused:
		failure = runnerapi.Problemf(b.Status.Reason, "backup %s: %s", b.Name, b.Status.Message)
	case p.now.Sub(b.CreationTimestamp.Time) >= backupStartTimeout:
		failure = runnerapi.Problemf(v1.ReasonBackupOverdue, "backup %s has not begun: %s", b.Name, b.Status.Message)
	default:
		p.requeue(b.CreationTimestamp.Add(backupStartTimeout))
	}
	p.startBackup(unfinished)
	p.expireBackups = expired(backups, p.vm.Spec.Backup)
	translate.Condition(p.updated, v1.ConditionBackupFailed, cmp.Or(p.refused.backup, failure), p.now)
}

// scheduledBackups returns this VM's, newest first. Those of an earlier VM of its name are left alone: the new VM may
// be empty.
func (in *input) scheduledBackups() (backups []*v1.VirtualMachineSnapshot) {
	for i := range in.snapshots {
		if b := &in.snapshots[i]; b.Labels[v1.BackupOfLabel] == string(in.vm.UID) && b.DeletionTimestamp == nil {
			backups = append(backups, b)
		}
	}
	slices.SortFunc(backups, func(a, b *v1.VirtualMachineSnapshot) int { return cmp.Compare(b.Name, a.Name) })
	return backups
}

func recordNewest(last **v1.BackupResult, r v1.BackupResult) {
	if *last == nil || r.Name > (*last).Name {
		*last = &r
	}
}

// startBackup creates the backup of the latest time that was due. Its name follows from that time, so it is created
// once, sorts by age, and differs from those of other VMs that share the repository.
func (p *planner) startBackup(unfinished *v1.VirtualMachineSnapshot) {
	spec, status := p.vm.Spec.Backup, p.updated.Status.Backup
	var due time.Time
	next := spec.Next(status.LastScheduleTime.Time)
	for !next.IsZero() && !next.After(p.now.Time) {
		due, next = next, spec.Next(next)
	}
	name := fmt.Sprintf("%s-%s-%.8s", p.vm.Name, due.Format("20060102-150405"), p.vm.UID)
	switch {
	case due.IsZero():
		p.requeue(next)
	case !p.updated.Status.Phase.Live(), unfinished != nil && unfinished.Name != name:
	case p.refused.backup != nil:
		p.requeue(p.now.Add(retryRefused))
	default:
		status.LastScheduleTime = &metav1.Time{Time: due}
		p.requeue(next)
		p.createBackup = &v1.VirtualMachineSnapshot{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: p.vm.Namespace, Name: name, Labels: map[string]string{v1.BackupOfLabel: string(p.vm.UID)},
			},
			Spec: v1.VirtualMachineSnapshotSpec{
				VMName: p.vm.Name, DisksOnly: !spec.Memory, Repository: spec.Repository, DeletionPolicy: v1.RetainData,
			},
		}
		p.createBackup.Default()
	}
}

// expired returns the complete backups that have enough newer ones in the same repository, and the failed ones that
// are not the last to have ended.
func expired(newestFirst []*v1.VirtualMachineSnapshot, spec *v1.Backup) (old []*v1.VirtualMachineSnapshot) {
	var kept int32
	var newerHasEnded bool
	for _, b := range newestFirst {
		counts := b.Status.Phase == v1.SnapshotReady && b.Spec.Repository == cmp.Or(spec.Repository, v1.DefaultRepository)
		if counts && kept < spec.Keep {
			kept++
		} else if counts || b.Status.Phase == v1.SnapshotFailed && newerHasEnded {
			old = append(old, b)
		}
		newerHasEnded = newerHasEnded || b.Status.Phase.Ended()
	}
	return old
}
