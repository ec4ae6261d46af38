package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/internal/failpoint"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	previousDir, nextDir = "previous", "next"
	swapDir, stagingDir  = "swap", ".staging"
	projectFile          = "project"
	revisionLockFile     = "revision.lock"
)

// Revision is what apply changes in a VM, and rollback brings back.
type Revision struct {
	VM *v1.VirtualMachine
	// Files are by the name of their disk.
	Files map[string]Copy
	// Root is nil for the root disk that the VM has.
	Root *Root
}

// Root is an image, and what a VM has written over it.
type Root struct {
	// Disk has no File if the VM has not booted from it.
	Disk
	Digest string
	// Disposable is Record.DisposableRoot.
	Disposable bool
}

// LockRevisions keeps other commands from changing the VM's revisions until the file is closed. The VM may be running.
func (d VMDir) LockRevisions() (*os.File, error) {
	f, err := os.OpenFile(d.path(revisionLockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		f.Close()
		return nil, fmt.Errorf("another apply or rollback is changing VM %q: %w", d.Name(), err)
	}
	return f, nil
}

// Previous returns the revision before the current one. The error wraps fs.ErrNotExist if there is none.
func (d VMDir) Previous() (Revision, error) { return readRevision(d.path(previousDir)) }

// SetPrevious replaces it, after a change that has left the root disk as it was. The caller holds LockRevisions.
func (d VMDir) SetPrevious(r Revision) error {
	staging := d.path(stagingDir)
	defer os.RemoveAll(staging)
	if err := cmp.Or(os.RemoveAll(staging), writeRevision(staging, r)); err != nil {
		return err
	}
	return d.makePrevious(staging)
}

func (d VMDir) makePrevious(dir string) error {
	if exists(d.path(previousDir)) {
		if err := removeDir(d.path(previousDir)); err != nil {
			return err
		}
	}
	return cmp.Or(os.Rename(dir, d.path(previousDir)), atomicfile.SyncDir(string(d)))
}

// Swap makes next a stopped VM's revision, and current its previous one. If next has a root disk, the VM's own goes
// with current. The caller holds both locks.
//
// Both revisions are first written to a directory whose renaming is the commit point. After that, whoever takes the
// VM's lock finishes the swap.
func (d VMDir) Swap(current, next Revision) error {
	if _, err := d.PowerOff(); err != nil {
		return err
	}
	if err := d.MoveSecrets(); err != nil {
		return err
	}
	if next.Root != nil {
		record, err := d.Load()
		if err != nil {
			return err
		}
		current.Root, err = d.root(record)
		if err != nil {
			return err
		}
	}
	staging := d.path(stagingDir)
	defer os.RemoveAll(staging)
	err := cmp.Or(os.RemoveAll(staging), writeRevision(filepath.Join(staging, previousDir), current),
		writeRevision(filepath.Join(staging, nextDir), next), atomicfile.SyncDir(staging))
	if err != nil {
		return err
	}
	failpoint.At("swap-staged")
	if err := os.Rename(staging, d.path(swapDir)); err != nil {
		return err
	}
	return d.finishSwap()
}

// Swapping reports whether a swap is committed, and not finished.
func (d VMDir) Swapping() bool { return exists(d.path(swapDir)) }

// Recover finishes a swap that was interrupted, for a caller that does not hold the lock.
func (d VMDir) Recover() error {
	if !d.Swapping() {
		return nil
	}
	lock, err := d.Lock()
	if err != nil {
		return err
	}
	return lock.Close()
}

// finishSwap does nothing unless a swap is committed. It can be repeated from any point, as it only links from next.
func (d VMDir) finishSwap() error {
	if !d.Swapping() {
		return nil
	}
	swap := d.path(swapDir)
	next, err1 := readRevision(filepath.Join(swap, nextDir))
	record, err2 := d.Load()
	err := cmp.Or(err1, err2, atomicfile.SyncDir(string(d)))
	if previous := filepath.Join(swap, previousDir); err == nil && exists(previous) {
		err = d.makePrevious(previous)
	}
	if err == nil && next.Root != nil {
		record.DisposableRoot = next.Root.Disposable
		err = d.setRoot(*next.Root)
	}
	failpoint.At("swap-half-done")
	if err == nil {
		err = d.replaceFiles(record.VM, next)
	}
	if err == nil {
		vm := record.VM
		vm.Labels, vm.Annotations, vm.Spec = next.VM.Labels, next.VM.Annotations, next.VM.Spec
		vm.Generation++
		// The new revision starts as a new VM does, with no failures behind it.
		vm.Status.RestartCount, vm.Status.WorkloadRestartCount = 0, 0
		err = d.Save(record)
	}
	if err == nil {
		err = cmp.Or(removeDir(swap), atomicfile.SyncDir(string(d)))
	}
	if err != nil {
		return fmt.Errorf("the change of VM %q is unfinished, and the next command tries again: %w", d.Name(), err)
	}
	return nil
}

func (d VMDir) replaceFiles(old *v1.VirtualMachine, next Revision) (err error) {
	for _, disk := range old.FileDisks() {
		err = errors.Join(err, d.RemoveCopy(disk))
	}
	return errors.Join(err, d.writeCopies(next))
}

func (d VMDir) writeCopies(r Revision) (err error) {
	for _, disk := range r.VM.FileDisks() {
		if c, has := r.Files[disk.Name]; has {
			// No supervisor reads these, so no VM's Secrets in memory are to be changed.
			err = errors.Join(err, d.WriteCopy(&v1.VirtualMachine{}, disk, c))
		}
	}
	return err
}

// ReadCopies returns those of a VM's FileDisks that have one.
func (d VMDir) ReadCopies(vm *v1.VirtualMachine) (map[string]Copy, error) {
	found := map[string]Copy{}
	for _, disk := range vm.FileDisks() {
		if c, err := d.ReadCopy(disk); err == nil {
			found[disk.Name] = c
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return found, nil
}

func (d VMDir) root(record Record) (*Root, error) {
	disk, err := d.RootDisk()
	if errors.Is(err, fs.ErrNotExist) {
		disk, err = Disk{Base: d.Base()}, nil
	}
	return &Root{Disk: disk, Digest: d.BaseDigest(), Disposable: record.DisposableRoot}, err
}

// setRoot replaces the root disk and its base with links to those of r.
func (d VMDir) setRoot(r Root) (err error) {
	for _, name := range []string{imageBase, snapshotBase} {
		err = errors.Join(err, os.RemoveAll(d.path(name)), os.RemoveAll(d.path(name)+runnerapi.DigestSuffix))
	}
	if err := errors.Join(err, os.RemoveAll(d.path("runners"))); err != nil {
		return err
	}
	if err := d.linkBase(r.Base, r.Digest); err != nil || r.File == "" {
		return err
	}
	file := filepath.Join(d.Runner(1), runnerapi.RootDiskFile)
	return cmp.Or(os.MkdirAll(d.Runner(1), 0o700), linkOrCopy(r.File, file), os.Chmod(file, 0o600),
		atomicfile.SyncDir(d.Runner(1)), atomicfile.SyncDir(d.path("runners")))
}

func (d VMDir) linkBase(image, digest string) error {
	base := d.path(imageBase)
	if strings.HasSuffix(image, runnerapi.RawSuffix) {
		base = d.path(snapshotBase)
	}
	return cmp.Or(linkOrCopy(image, base), atomicfile.Write(base+runnerapi.DigestSuffix, []byte(digest), 0o600))
}

// writeRevision lays a revision out like a VM's directory.
func writeRevision(dir string, r Revision) error {
	d, record := VMDir(dir), Record{VM: r.VM.DeepCopy()}
	record.VM.Status = v1.VirtualMachineStatus{}
	err := cmp.Or(os.MkdirAll(dir, 0o700), d.writeCopies(r))
	if err == nil && r.Root != nil {
		record.DisposableRoot = r.Root.Disposable
		err = d.setRoot(*r.Root)
	}
	return cmp.Or(err, d.Save(record))
}

func readRevision(dir string) (r Revision, err error) {
	d := VMDir(dir)
	record, err := d.Load()
	if err != nil {
		return r, err
	}
	r.VM = record.VM
	r.Files, err = d.ReadCopies(r.VM)
	if err == nil && exists(d.Base()) {
		r.Root, err = d.root(record)
	}
	return r, err
}

// Project returns the name of the project that was last applied to the VM, or "". It is not in the record, so that a
// branch of the VM does not become a member, and get pruned.
func (d VMDir) Project() string {
	name, _ := os.ReadFile(d.path(projectFile))
	return string(name)
}

// SetProject changes it.
func (d VMDir) SetProject(name string) error {
	if d.Project() == name {
		return nil
	}
	return atomicfile.Write(d.path(projectFile), []byte(name), 0o600)
}

// FromSnapshot reports whether the VM's root disk lies on a snapshot's, and not on an image.
func (d VMDir) FromSnapshot() bool { return filepath.Base(d.Base()) == snapshotBase }
