package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Restore makes the supervisor shut the guest down, and start it from one of the host's snapshots, which the caller has
// open. It returns once the restore is recorded, and the VM's status shows the rest.
func (c Client) Restore(ctx context.Context, r store.Restore) error {
	_, err := c.call(ctx, restorePath, r)
	return err
}

func (s *supervisor) handleRestore(w http.ResponseWriter, r *http.Request) {
	var restore store.Restore
	if decode(w, r, &restore) {
		err := s.beginRestore(restore)
		reply(w, s.vm.Get(), err)
	}
}

func (s *supervisor) beginRestore(r store.Restore) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.vm.Get().Status.Phase.Ended() || s.stopping.Get() != keepRunning {
		return ErrGone
	}
	r.WasRunning = true
	err := s.Dir.LinkSnapshot(r, store.Snapshots(s.Dir.Home()))
	if err == nil {
		err = s.saveRecord(func(record *store.Record) { record.BeginRestore(r) })
	}
	if err != nil {
		s.Dir.UnlinkSnapshots(s.restore.Get())
	}
	return err
}

// endRestore records that a restore is over, unless another has replaced it.
func (s *supervisor) endRestore(r *store.Restore, phase v1.RestorePhase, message string) (ended bool, err error) {
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.restore.Get() != r {
		return false, nil
	}
	now := metav1.Now()
	err = s.saveRecord(func(record *store.Record) {
		status := &v1.RestoreStatus{
			Request: r.Request, Phase: phase, Message: message, ID: r.ID, EndTime: &now,
			Done: cmp.Or(record.VM.Status.Restore, &v1.RestoreStatus{}).Done,
		}
		if phase == v1.RestoreCompleted {
			status.MarkDone(r.Request)
		}
		record.Restore, record.VM.Status.Restore = nil, status
		// Whoever sees the outcome must not take the state of the old guest for that of the new one.
		translate.Pending(record.VM, v1.ReasonBooting, "the guest is booting", now)
	})
	if err != nil {
		return false, fmt.Errorf("record the outcome of the restore: %w", err)
	}
	s.Dir.UnlinkSnapshots(nil)
	return true, nil
}

// recordRestore lets a restored guest run, but only once no later run would repeat the restore.
func (b *vmRun) recordRestore() {
	switch o := b.current.observed.Get(); {
	case b.restoring == nil || b.notRecorded != nil:
	case o.Snapshot == nil && o.Phase != "" && o.Result == nil:
		b.notRecorded = errOldRunner
	case o.Restore != nil && o.Restore.Written:
		var ended bool
		ended, b.notRecorded = b.endRestore(b.restoring, v1.RestoreCompleted, "")
		if ended {
			b.restoring = nil
		}
	}
}

func (b *vmRun) restoreRequest() *runnerapi.Restore {
	r := b.restoring
	if r == nil {
		return nil
	}
	// The command has made sure that a new VM's volumes are blank, but an earlier attempt may have filled them.
	return &runnerapi.Restore{
		ID: r.ID, From: b.Dir.RestoreSource(*r), DisksOnly: r.Request.DisksOnly, Overwrite: true, CopyOnWrite: r.CopyOnWrite,
	}
}

// restartsForRestore takes the result of a run, and the restore that it began with. It reports whether the next run
// follows at once: for a new restore, or to bring back a VM whose snapshot was refused.
func (s *supervisor) restartsForRestore(attempted *store.Restore, result *runnerapi.Result) bool {
	pending := s.restore.Get()
	if pending == nil || pending != attempted {
		return pending != nil
	}
	if result.Reason == runnerapi.ReasonSnapshotRefused && !pending.Required {
		ended, err := s.endRestore(pending, v1.RestoreRefused, result.Message)
		if err == nil {
			return pending.WasRunning || !ended
		}
		s.log.Warn("a refused restore will be tried again", zap.Error(err))
	}
	s.updateInMemory(func(vm *v1.VirtualMachine) {
		if status := vm.Status.Restore; status != nil && status.ID == pending.ID {
			status.Message = result.Message
		}
	})
	return false
}
