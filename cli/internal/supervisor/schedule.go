package supervisor

import (
	"context"
	"iter"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// ConditionBackupsStopped is set on a running VM that has lost the process that makes its scheduled backups.
const ConditionBackupsStopped, reasonSchedulerLost = "BackupsStopped", "SchedulerLost"

// Schedule makes the caller the VM's scheduler: the process that carries out that value of spec.backup, since a
// supervisor has no route to a repository. It yields the VM at each change, until that has ended or has another
// scheduler.
func (c Client) Schedule(ctx context.Context, spec v1.Backup) iter.Seq2[*v1.VirtualMachine, error] {
	return stream[v1.VirtualMachine](ctx, c, schedulePath, spec)
}

// SetBackupStatus replaces status.backup.
func (c Client) SetBackupStatus(ctx context.Context, status v1.BackupStatus) error {
	_, err := c.call(ctx, backupStatusPath, status)
	return err
}

func (s *supervisor) handleSchedule(w http.ResponseWriter, r *http.Request) {
	spec := &v1.Backup{}
	if !decode(w, r, spec) {
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	s.scheduler.Set(spec)
	s.scheduler.AfterFunc(ctx, func(current *v1.Backup) bool { return current != spec }, cancel)
	s.updateInMemory(s.checkScheduler)
	for vm := range s.vm.Follow(ctx) {
		if send(w, vm) != nil || vm.Status.Phase.Ended() {
			break
		}
	}
	s.scheduler.Update(func(current **v1.Backup) {
		if *current == spec {
			*current = nil
		}
	})
	s.updateInMemory(s.checkScheduler)
}

// checkScheduler keeps backups from stopping unnoticed.
func (s *supervisor) checkScheduler(vm *v1.VirtualMachine) {
	var problem *runnerapi.Problem
	wanted, has := vm.Spec.Backup, s.scheduler.Get()
	if wanted != nil && (has == nil || *has != *wanted) && !vm.Status.Phase.Ended() {
		problem = &runnerapi.Problem{
			Reason: reasonSchedulerLost, Message: "no process makes the VM's scheduled backups: run bellows start " + vm.Name,
		}
	}
	translate.Condition(vm, ConditionBackupsStopped, problem, metav1.Now())
}

func (s *supervisor) handleBackupStatus(w http.ResponseWriter, r *http.Request) {
	var status v1.BackupStatus
	if !decode(w, r, &status) {
		return
	}
	s.saving.Lock()
	defer s.saving.Unlock()
	err := ErrGone
	if !s.vm.Get().Status.Phase.Ended() {
		// A full disk is a reason for a backup to fail, so it must not hide the failure.
		s.updateInMemory(func(vm *v1.VirtualMachine) { vm.Status.Backup = &status })
		err = s.Dir.Save(s.currentRecord())
	}
	reply(w, s.vm.Get(), err)
}
