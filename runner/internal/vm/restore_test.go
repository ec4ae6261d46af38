package vm

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/disk"
)

// restoreFromSnapshot stores a snapshot with memory, and makes the runner's first message ask for it.
func restoreFromSnapshot(w *world) {
	at := w.location()
	to, err := snapstore.Dir(at.Dir).Create(w.Context(), at.Name, "source")
	w.must(err)
	defer to.Close()
	for _, part := range []snapstore.PartName{snapstore.RootPart, snapstore.MemoryPart} {
		w.must(to.Write(w.Context(), part, units.KiB, snapstore.StreamExtents(strings.NewReader(fakeMemory))))
	}
	vm := w.vmFromElsewhere(false)
	vm.Hardware.HotplugRegion = largeSize.Memory - smallSize.Memory
	state, err := json.Marshal(vm)
	w.must(err)
	w.must(to.Commit(w.Context(), &snapstore.Manifest{VM: []byte("{}"), Memory: &snapstore.Memory{State: state}}))
	w.desired.Restore = &runnerapi.Restore{ID: "back", From: at}
}

// acknowledge checks that the disks are written and that no guest has run, and lets it run.
func acknowledge(w *world) {
	w.pass(time.Hour)
	if status := w.r.Observed.Get().Restore; !status.Written || w.count("continue")+w.count("agent boot") > 0 {
		w.Errorf("the status is %+v after %q", status, w.calls)
	}
	w.desire(func(d *runnerapi.Desired) { d.Restore = nil })
}

func nothingWritten(w *world) {
	if w.count("restore disks") > 0 {
		w.Error("the disks were written")
	}
}

const refused = runnerapi.ReasonSnapshotRefused

var restoreScenarios = []scenario{
	{"restore", "restoring running", "", steps(restoreFromSnapshot, start, acknowledge,
		calls("restore disks", "isolate", "load", "continue", "await identity", "release network"))},
	{"restore the disks", "restoring booting running", "", steps(restoreFromSnapshot,
		func(w *world) { w.desired.Restore.DisksOnly = true }, start, acknowledge, calls("restore disks", "agent boot"))},
	{"a restore replaces a suspended VM", "restoring running", "", func(w *world) {
		steps(storeSnapshot, restoreFromSnapshot, start, acknowledge)(w)
		if w.r.snapshots.Exists() {
			w.Error("the old guest could still be resumed")
		}
	}},
	{"a refused snapshot leaves a suspended VM as it is", "restoring ended", refused, func(w *world) {
		failing("plan restore", errInjected, storeSnapshot, restoreFromSnapshot, start, nothingWritten)(w)
		if !w.r.snapshots.Exists() {
			w.Error("the suspended VM was deleted")
		}
	}},
	{"the snapshot is gone", "restoring ended", refused, steps(restoreFromSnapshot,
		func(w *world) { w.must(os.RemoveAll(w.location().Dir)) }, start, nothingWritten)},
	{"the snapshot is of a later release", "restoring ended", refused, steps(restoreFromSnapshot, func(w *world) {
		manifest := filepath.Join("snapshots", w.location().Name, "manifest")
		w.must(os.Remove(filepath.Join(w.r.opts.Dir, manifest)))
		w.overwrite(manifest, "bellows snapshot 99\n")
	}, start, nothingWritten)},
	{"the memory is of a smaller machine", "restoring ended", refused, steps(restoreFromSnapshot,
		func(w *world) { w.desired.Machine.Max.Memory *= 2 }, start, nothingWritten)},
	{"the memory is of another CPU", "restoring ended", refused,
		failing("check hardware", errInjected, restoreFromSnapshot, start, nothingWritten)},
	{"a refusal after an unfinished restore does not allow a boot", "restoring ended", startFailed,
		failing("restore begun", errInjected, failing("plan restore", errInjected, restoreFromSnapshot, start))},
	{"another snapshot has taken the name", "restoring ended", refused, steps(restoreFromSnapshot,
		func(w *world) { w.desired.Restore.SnapshotID = "earlier" }, start, nothingWritten)},
	{"a read-only volume has changed", "restoring ended", refused,
		failing("read-only versions", errInjected, restoreFromSnapshot, start, nothingWritten)},
	{"the root disk cannot be prepared", "restoring ended", refused,
		failing("restore disks", errInjected, restoreFromSnapshot, start)},
	{"the disks cannot be written", "restoring ended", startFailed,
		failing("restore begun", errInjected, failing("restore disks", errInjected, restoreFromSnapshot, start))},
	{"the memory cannot be loaded", "restoring ended", startFailed,
		failing("load", errInjected, restoreFromSnapshot, start)},
	{"stop during a restore", "restoring ended", stopped,
		failing("restore disks", errHang, restoreFromSnapshot, start, stop)},
	{"a guest that keeps its identity stays cut off", "restoring ended", startFailed, func(w *world) {
		failing("await identity", errHang, restoreFromSnapshot, start, acknowledge, after(identityTimeout))(w)
		if w.count("release network") > 0 {
			w.Error("the guest was connected")
		}
	}},
}

func (d fakeDisks) PlanRestore(ctx context.Context, _ disk.Restore) (disk.RestorePlan, error) {
	return disk.RestorePlan{Overwrites: true}, d.w.call(ctx, "plan restore")
}

func (d fakeDisks) Restore(ctx context.Context, _ disk.RestorePlan) error {
	return d.w.call(ctx, "restore disks")
}

func (d fakeDisks) RestoreBegun(string) bool { return d.w.call(d.w.Context(), "restore begun") != nil }

func (d fakeDisks) ReadOnlyVersions() (map[string]string, error) {
	if d.w.call(d.w.Context(), "read-only versions") != nil {
		return map[string]string{"shared": "newer"}, nil
	}
	return nil, nil
}

func (n fakeNetwork) Isolate() (func() error, error) {
	return func() error { return n.w.call(n.w.Context(), "release network") }, n.w.call(n.w.Context(), "isolate")
}

func (a fakeAgent) ChangeIdentity(_ guestapi.Identity, then func(context.Context) error) {
	a.w.locked(func() { a.w.afterIdentity = then })
}

func (a fakeAgent) AwaitIdentity(ctx context.Context) error {
	if err := a.w.call(ctx, "await identity"); err != nil {
		return err
	}
	return a.w.afterIdentity(ctx)
}
