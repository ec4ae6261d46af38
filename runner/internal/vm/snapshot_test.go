package vm

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

func (w *world) location() runnerapi.SnapshotLocation {
	return runnerapi.SnapshotLocation{Name: "first", Dir: filepath.Join(w.r.opts.Dir, "snapshots")}
}

func requestSnapshot(disksOnly bool) func(*world) {
	return func(w *world) {
		w.desire(func(d *runnerapi.Desired) {
			d.Snapshot = &runnerapi.SnapshotRequest{ID: "one", To: w.location(), DisksOnly: disksOnly, VM: []byte("{}")}
		})
	}
}

var takeSnapshot = requestSnapshot(false)

func cancelSnapshot(w *world) { w.desire(func(d *runnerapi.Desired) { d.Snapshot = nil }) }

// snapshotHas checks that the snapshot is complete, and has those parts.
func snapshotHas(parts string) func(*world) {
	return func(w *world) {
		entries, err := snapstore.Dir(w.location().Dir).List(w.Context())
		status := w.r.Observed.Get().Snapshot
		if err != nil || len(entries) != 1 || status.Step != runnerapi.SnapshotCompleted {
			w.Fatalf("the status is %+v, and the snapshots are %+v (%v)", status, entries, err)
		}
		var got []string
		for _, part := range entries[0].Manifest.Parts {
			got = append(got, string(part.Name))
		}
		if strings.Join(got, " ") != parts {
			w.Errorf("the parts are %q, want %q", got, parts)
		}
	}
}

// snapshotFailed checks that the snapshot has failed, and left nothing behind.
func snapshotFailed(reason string) func(*world) {
	return func(w *world) {
		status := w.r.Observed.Get().Snapshot
		got := cmp.Or(status.Failure, &runnerapi.Problem{})
		if status.Step != runnerapi.SnapshotFailed || got.Reason != reason {
			w.Errorf("the step is %s and the failure %+v, want the reason %q", status.Step, got, reason)
		}
		if left, _ := os.ReadDir(w.location().Dir); len(left) > 0 {
			w.Errorf("it left %v", left)
		}
	}
}

func calls(want ...string) func(*world) { return func(w *world) { w.wantCalls(want...) } }

const (
	snapshotTaken           = "booting running snapshotting running"
	interrupted, notWritten = runnerapi.ReasonSnapshotInterrupted, runnerapi.ReasonSnapshotFailed
)

var snapshotScenarios = []scenario{
	{"snapshot, only once", snapshotTaken, "", steps(start, takeSnapshot, after(time.Hour), snapshotHas("memory root"),
		calls("sync", "pre-copy", "freeze", "start views", "cancel save", "set clock", "read view", "remove views"))},
	{"snapshot of the disks", snapshotTaken, "", steps(start, requestSnapshot(true), snapshotHas("root"),
		calls("pause", "start views", "cancel save", "read view"))},
	{"the workload is frozen first if the copy cannot be paced", snapshotTaken, "",
		failing("pre-copy", qemu.ErrNotFrozen, start, takeSnapshot, snapshotHas("memory root"),
			calls("pre-copy", "cancel save", "freeze", "save", "start views", "set clock"))},
	{"a guest that does not write out its cache is still copied", snapshotTaken, "",
		failing("sync", errHang, start, takeSnapshot, after(syncTimeout), snapshotHas("memory root"))},
	{"a snapshot wakes the VM", "recovering suspended resuming running snapshotting running", "",
		steps(storeSnapshot, start, takeSnapshot, snapshotHas("memory root"))},
	{"a VM that cannot wake fails its snapshot", "recovering suspended resuming suspended", "",
		failing("load", errInjected, storeSnapshot, start, takeSnapshot, snapshotFailed(notWritten))},
	{"the name is not valid", "booting running", "", func(w *world) {
		w.start()
		w.desire(func(d *runnerapi.Desired) {
			d.Snapshot = &runnerapi.SnapshotRequest{ID: "one", To: runnerapi.SnapshotLocation{
				Name: "../up", Dir: w.location().Dir,
			}}
		})
		snapshotFailed(notWritten)(w)
	}},
	{"the guest is of an earlier release", snapshotTaken, "",
		failing("can change identity", errInjected, start, takeSnapshot, snapshotFailed(notWritten))},
	{"the guest does not freeze", snapshotTaken, "", failing("freeze", errHang, start, takeSnapshot, after(time.Minute),
		snapshotFailed(notWritten), calls("freeze", "cancel save", "set clock", "remove views"))},
	{"a guest whose storage fills up is not waited for", snapshotTaken, "", func(w *world) {
		failing("freeze", errHang, start, takeSnapshot)(w)
		w.qemu.state.Set(qemu.StateIOError)
		steps(after(time.Second), snapshotFailed(notWritten))(w)
	}},
	{"the views cannot be made", snapshotTaken, "", failing("start views", errInjected, start, takeSnapshot,
		snapshotFailed(notWritten), calls("start views", "cancel save", "set clock", "remove views"))},
	{"a disk cannot be read", snapshotTaken, "",
		failing("read view", errInjected, start, takeSnapshot, snapshotFailed(notWritten), calls("remove views"))},
	{"a snapshot is cancelled before its capture", "booting running", "",
		failing("sync", errHang, start, takeSnapshot, cancelSnapshot, snapshotFailed(interrupted))},
	{"a snapshot is cancelled during its capture", snapshotTaken, "", failing("pre-copy", errHang, start, takeSnapshot,
		cancelSnapshot, snapshotFailed(interrupted), calls("cancel save", "set clock"))},
	{"stop during a snapshot", snapshotTaken + " stopping flushingLogs ended", stopped,
		failing("read view", errHang, start, takeSnapshot, stop, snapshotFailed(interrupted))},
	{"a migration interrupts a snapshot", snapshotTaken + " sending moved", "",
		failing("read view", errHang, start, takeSnapshot, send, snapshotFailed(interrupted), calls("remove views", "send"))},
	{"a suspend waits for a snapshot", snapshotTaken + " suspending suspended", "",
		failing("read view", errHang, start, takeSnapshot, suspend, after(time.Hour),
			func(w *world) { w.wantPhase(runnerapi.Running) }, cancelSnapshot)},
	{"the VM is resized while its disks are stored", snapshotTaken, "", func(w *world) {
		failing("read view", errHang, start, takeSnapshot)(w)
		w.resize(largeSize)
		o := w.r.Observed.Get()
		if o.Resources.OnlineMemory != largeSize.Memory || o.Snapshot.Step != runnerapi.SnapshotStoring {
			w.Errorf("got %+v and %+v", o.Resources, o.Snapshot)
		}
	}},
	{"QEMU dies during a capture", "booting running snapshotting ended", qemuFailed,
		failing("cancel save", qmp.ErrClosed, failing("pre-copy", errHang, start, takeSnapshot, crash))},
}

func (q *fakeQEMU) Pause(ctx context.Context) error { return q.w.call(ctx, "pause") }

func (q *fakeQEMU) PreCopy(ctx context.Context, w qemu.Freezer, store func(io.Reader) error, saved func() error) error {
	err := q.w.call(ctx, "pre-copy")
	if err == nil {
		err = w.Freeze(ctx)
	}
	if err != nil {
		return err
	}
	return q.Save(ctx, store, saved)
}

func (q *fakeQEMU) PrepareViews(_ context.Context, views []qemu.View) error {
	views[0].Size = units.KiB
	return nil
}

func (q *fakeQEMU) ExportViews(context.Context, []qemu.View) error { return nil }

func (q *fakeQEMU) StartViews(ctx context.Context, _ []qemu.View) error {
	return q.w.call(ctx, "start views")
}

func (q *fakeQEMU) RemoveViews(ctx context.Context, _ []qemu.View) error {
	return q.w.call(ctx, "remove views")
}

func (q *fakeQEMU) ReadView(ctx context.Context, _ *qemu.View) snapstore.Extents {
	return snapstore.While(snapstore.StreamExtents(strings.NewReader("a disk")),
		func() error { return q.w.call(ctx, "read view") })
}

func (a fakeAgent) Freeze(ctx context.Context) error { return a.w.call(ctx, "freeze") }
func (a fakeAgent) Sync(ctx context.Context) error   { return a.w.call(ctx, "sync") }
func (a fakeAgent) CanChangeIdentity() bool {
	return a.w.call(a.w.Context(), "can change identity") == nil
}
