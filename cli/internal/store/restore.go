package store

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/internal/snapstore"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Snapshots returns a host's snapshots.
func Snapshots(home string) snapstore.Dir { return snapstore.Dir(filepath.Join(home, "snapshots")) }

// Restore is a restore that has not been done yet.
type Restore struct {
	ID      string         `json:"id"`
	Request v1.RestoreFrom `json:"request"`
	// CopyOnWrite is as in runnerapi.Restore.
	CopyOnWrite bool `json:"copyOnWrite,omitempty"`
	// Required means that the VM has no data of its own. WasRunning means that it runs again if the snapshot is refused.
	Required   bool `json:"required,omitempty"`
	WasRunning bool `json:"wasRunning,omitempty"`
}

// BeginRestore makes next the record's restore, in the place of any other. The caller has linked the snapshot.
func (r *Record) BeginRestore(next Restore) {
	next.Required = next.Required || r.Restore != nil && r.Restore.Required
	r.Restore, r.VM.Status.Restore = &next, &v1.RestoreStatus{
		Request: next.Request, Phase: v1.RestoreRunning, ID: next.ID, Overwrite: !next.Required, Required: next.Required,
		Done: cmp.Or(r.VM.Status.Restore, &v1.RestoreStatus{}).Done,
	}
	if s := r.VM.Spec.Sleep; s != nil {
		s.Request, s.RequestID = "", ""
	}
}

const restorePrefix = "restore-"

// RestoreSource returns where a runner finds the snapshot, after LinkSnapshot.
func (d VMDir) RestoreSource(r Restore) runnerapi.SnapshotLocation {
	return runnerapi.SnapshotLocation{Dir: d.path(restorePrefix + r.ID), Name: r.Request.Snapshot}
}

// LinkSnapshot gives the VM its own links to the snapshot of a restore, so that the restore can be repeated after the
// snapshot is removed. Someone must have the snapshot open.
func (d VMDir) LinkSnapshot(r Restore, from snapstore.Dir) error {
	at := d.RestoreSource(r)
	source, target := filepath.Join(string(from), at.Name), filepath.Join(at.Dir, at.Name)
	files, err := os.ReadDir(source)
	if err == nil {
		err = os.MkdirAll(target, 0o700)
	}
	for _, f := range files {
		if err == nil {
			err = linkOrCopy(filepath.Join(source, f.Name()), filepath.Join(target, f.Name()))
		}
	}
	if err == nil {
		err = errors.Join(atomicfile.SyncDir(target), atomicfile.SyncDir(at.Dir))
	}
	if err != nil {
		_ = os.RemoveAll(at.Dir)
	}
	return snapstore.Named(at.Name, err)
}

// UnlinkSnapshots removes the links of every restore but keep, which may be nil. What it fails to remove is left for
// the next call.
func (d VMDir) UnlinkSnapshots(keep *Restore) {
	entries, _ := os.ReadDir(string(d))
	for _, e := range entries {
		if id, found := strings.CutPrefix(e.Name(), restorePrefix); found && (keep == nil || id != keep.ID) {
			_ = os.RemoveAll(d.path(e.Name()))
		}
	}
}
