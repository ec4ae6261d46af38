package supervisor

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"iter"
	"net/http"
	"slices"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/watch"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

var errOldRunner = errors.New("bellows-runner is of a release without snapshots: install the one that matches bellows")

// SnapshotRequest asks a supervisor for a snapshot of its VM.
type SnapshotRequest struct {
	To        runnerapi.SnapshotLocation `json:"to"`
	DisksOnly bool                       `json:"disksOnly,omitempty"`
}

// Snapshot takes a snapshot and yields its progress. Leaving the loop cancels it.
func (c Client) Snapshot(ctx context.Context, r SnapshotRequest) iter.Seq2[*runnerapi.Snapshot, error] {
	return stream[runnerapi.Snapshot](ctx, c, snapshotPath, r)
}

// SnapshotVM returns a VM as a snapshot records it.
func SnapshotVM(record store.Record) json.RawMessage {
	vm := record.VM.DeepCopy()
	if !record.DisposableRoot {
		metav1.SetMetaDataAnnotation(&vm.ObjectMeta, store.RootHasDataAnnotation, "true")
	}
	vm.Status = v1.VirtualMachineStatus{}
	data, _ := json.Marshal(vm) // It was read from JSON.
	return data
}

// snapshot is a request for a snapshot, and its progress. Snapshots and migrations take turns.
type snapshot struct {
	SnapshotRequest
	// cancelled is closed when the client has gone.
	cancelled <-chan struct{}
	status    watch.Value[runnerapi.Snapshot]

	// These are set when its turn comes, and belong to the main loop.
	sent *runnerapi.SnapshotRequest
	// woke is the VM that was sleeping then, or nil.
	woke *v1.VirtualMachine
}

func snapshotEnded(s runnerapi.Snapshot) bool {
	return s.Step == runnerapi.SnapshotCompleted || s.Step == runnerapi.SnapshotFailed
}

// handleSnapshot queues a snapshot and streams it until it ends. A client that disconnects cancels it.
func (s *supervisor) handleSnapshot(w http.ResponseWriter, r *http.Request) {
	requested := &snapshot{cancelled: r.Context().Done()}
	if !decode(w, r, &requested.SnapshotRequest) {
		return
	}
	context.AfterFunc(r.Context(), s.notify)
	select {
	case s.snapshots <- requested:
	case <-r.Context().Done():
		return
	}
	for status := range requested.status.Follow(r.Context()) {
		if send(w, status) != nil || snapshotEnded(status) {
			return
		}
	}
}

func (b *vmRun) takingSnapshot() bool {
	return len(b.snapshotQueue) > 0 && b.snapshotQueue[0].sent != nil
}

// followSnapshots passes on the runner's reports, and drops the snapshots that have ended.
func (b *vmRun) followSnapshots() {
	o := b.current.observed.Get()
	b.snapshotQueue = slices.DeleteFunc(b.snapshotQueue, func(s *snapshot) bool {
		status := s.status.Get()
		if s.sent != nil && o.Snapshot != nil && o.Snapshot.ID == s.sent.ID {
			status = *o.Snapshot
		}
		if why := b.snapshotInterruption(s, o); why != "" && !snapshotEnded(status) {
			status.Step = runnerapi.SnapshotFailed
			status.Failure = &runnerapi.Problem{Reason: runnerapi.ReasonSnapshotInterrupted, Message: why}
		}
		if snapshotEnded(status) {
			b.suspendAgain(s)
		}
		if status != s.status.Get() {
			s.status.Set(status)
		}
		return snapshotEnded(status)
	})
}

func (b *vmRun) snapshotInterruption(s *snapshot, o runnerapi.Observed) string {
	select {
	case <-s.cancelled:
		return "the snapshot was cancelled"
	default:
	}
	switch {
	case b.ending():
		return "the VM is being stopped"
	case o.Result != nil:
		return "the VM has ended: " + o.Result.Message
	case s.sent != nil && o.Snapshot == nil:
		return errOldRunner.Error()
	default:
		return ""
	}
}

// suspendAgain suspends a VM that a snapshot has woken, unless its idle timeout will, or it has a newer request.
func (b *vmRun) suspendAgain(s *snapshot) {
	spec := cmp.Or(b.vm.Get().Spec.Sleep, &v1.Sleep{})
	if s.woke == nil || b.ending() || spec.AfterIdle != nil || spec.Token() != s.woke.Spec.Sleep.Token() {
		return
	}
	if _, err := b.saveChange(backend.SleepChange{Request: v1.Suspend, RequestID: rand.Text()[:8]}); err != nil {
		b.log.Warn("the VM stays awake after a snapshot", zap.Error(err))
	}
}

// nextSnapshot returns the snapshot that the runner should be taking, or nil. A VM that is starting has to run first.
func (b *vmRun) nextSnapshot() *runnerapi.SnapshotRequest {
	if len(b.snapshotQueue) == 0 {
		return nil
	}
	s, phase := b.snapshotQueue[0], b.current.observed.Get().Phase
	if s.sent == nil && (phase == runnerapi.Running || phase == runnerapi.Sleeping) {
		record := b.currentRecord()
		s.sent = &runnerapi.SnapshotRequest{ID: rand.Text(), To: s.To, DisksOnly: s.DisksOnly, VM: SnapshotVM(record)}
		if phase == runnerapi.Sleeping {
			s.woke = record.VM
		}
	}
	return s.sent
}
