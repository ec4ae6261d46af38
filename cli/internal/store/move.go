package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Move is a migration between two hosts whose outcome this host has not acted on. No guest boots while a record has
// one. The target has the VM if and only if its runner has renamed the root disk into place, which it does after the
// source's commit and before the guest runs. The source keeps its disks until it has learnt that.
type Move struct {
	ID string `json:"id"`
	// To is the target's URL. It is empty on the target.
	To string `json:"to,omitempty"`
	// Volumes are deleted by the host that does not have the VM in the end.
	Volumes []string `json:"volumes,omitempty"`
}

// Incoming reports whether this host is the target.
func (m *Move) Incoming() bool { return m != nil && m.To == "" }

// Receipt is the directory moves/ID on the target. It lasts until the source has acted on the outcome, and so tells
// that even after the VM has been removed or has moved on.
type Receipt string

// ReceiptOf returns the receipt of a move, which need not exist.
func ReceiptOf(home, id string) (Receipt, error) {
	if !filepath.IsLocal(id) || filepath.Base(id) != id || id == "." {
		return "", fmt.Errorf("%q is not the ID of a migration", id)
	}
	return Receipt(filepath.Join(home, "moves", id)), nil
}

// Create records that this host is the target.
func (r Receipt) Create() error {
	return errors.Join(os.MkdirAll(string(r), 0o700), atomicfile.SyncDir(filepath.Dir(string(r))))
}

// Staging returns a directory for the files that come before the VM.
func (r Receipt) Staging() string { return filepath.Join(string(r), "staging") }

func (r Receipt) mark() string { return filepath.Join(string(r), "taken") }

// Taken reports whether this host took the VM. The VM's record must no longer have the move.
func (r Receipt) Taken() (bool, error) {
	if _, err := os.Stat(string(r)); err != nil {
		return false, errors.New("it has no record of the migration, so it may not be the same host or $BELLOWS_HOME")
	}
	return exists(r.mark()), nil
}

// Remove deletes the receipt.
func (r Receipt) Remove() error { return os.RemoveAll(string(r)) }

// HasRootDisk reports whether a runner has a root disk to boot from.
func (d VMDir) HasRootDisk() (has bool) {
	for _, n := range d.runners() {
		has = has || exists(filepath.Join(d.Runner(n), runnerapi.RootDiskFile))
	}
	return has
}

// MarkTaken writes the receipt of a VM that has arrived. Only then may its record lose the move.
func (d VMDir) MarkTaken(m *Move) error {
	receipt, err := ReceiptOf(d.Home(), m.ID)
	if err != nil || !exists(string(receipt)) {
		return err
	}
	return atomicfile.Write(receipt.mark(), nil, 0o600)
}

// RemoveMoved deletes a VM that another host has, with the volumes of its move. It keeps a volume that some other VM
// has been given since. The caller holds the VM's lock, but none of a volume.
func (d VMDir) RemoveMoved(m *Move) error {
	if err := d.Remove(); err != nil {
		return err
	}
	// Without this, a power failure could bring back a VM whose receipt is gone.
	err := atomicfile.SyncDir(filepath.Dir(string(d)))
	for _, name := range m.Volumes {
		v, invalid := NamedVolume(d.Home(), name)
		if invalid == nil && !v.Missing() && !v.MayBeUsed() {
			err = errors.Join(err, v.Remove())
		}
	}
	return err
}

// FilesChanged returns when a copy of a ConfigMap or Secret was last written.
func (d VMDir) FilesChanged() (last time.Time) {
	entries, _ := os.ReadDir(d.path(filesDir))
	for _, e := range entries {
		if info, err := e.Info(); err == nil && info.ModTime().After(last) {
			last = info.ModTime()
		}
	}
	return last
}

// PinCopies makes no copy follow the host's Secret, which on a VM's new host has nothing to do with it.
func (d VMDir) PinCopies() (err error) {
	entries, _ := os.ReadDir(d.path(filesDir))
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), followsSuffix) {
			err = errors.Join(err, os.Remove(d.Files(e.Name())), d.syncFiles())
		}
	}
	return err
}
