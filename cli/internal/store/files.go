package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/internal/datadir"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Home returns the $BELLOWS_HOME that contains the directory.
func (d VMDir) Home() string { return filepath.Dir(filepath.Dir(string(d))) }

const filesDir, followsSuffix, unreadSuffix = "files", ".follows", ".unread"

// Copy is what a VM has of a ConfigMap or Secret.
type Copy struct {
	Files []guestapi.File
	// FollowsHost means that no manifest supplied it, so that the host's Secret of its name replaces it.
	FollowsHost bool
	// Unread means that the guest booted with other files, and gets these only at its next boot.
	Unread bool
}

// Files returns the directory with the files of one of a VM's FileDisks.
func (d VMDir) Files(disk string) string { return d.path(filepath.Join(filesDir, disk)) }

// ReadCopy returns an error that wraps fs.ErrNotExist if the disk has none.
func (d VMDir) ReadCopy(disk v1.Disk) (Copy, error) {
	dir := d.Files(disk.Name)
	files, err := datadir.Read(dir)
	return Copy{Files: files, FollowsHost: exists(dir + followsSuffix), Unread: exists(dir + unreadSuffix)}, err
}

// WriteCopy replaces a disk's files, durably.
func (d VMDir) WriteCopy(vm *v1.VirtualMachine, disk v1.Disk, c Copy) error {
	dir := d.Files(disk.Name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := datadir.WriteDurably(dir, c.Files, disk.Secret != nil); err != nil {
		return err
	}
	return errors.Join(setMarker(dir+followsSuffix, c.FollowsHost), setMarker(dir+unreadSuffix, c.Unread),
		d.syncFiles(), d.mirrorInMemory(vm, disk, c.Files))
}

func setMarker(path string, set bool) error {
	if set {
		return os.WriteFile(path, nil, 0o600)
	}
	return os.RemoveAll(path)
}

// MarkCopiesRead is called before the guest boots.
func (d VMDir) MarkCopiesRead(vm *v1.VirtualMachine) (err error) {
	for _, disk := range vm.FileDisks() {
		err = errors.Join(err, setMarker(d.Files(disk.Name)+unreadSuffix, false))
	}
	return err
}

// RemoveCopy deletes a disk's files.
func (d VMDir) RemoveCopy(disk v1.Disk) error {
	dir := d.Files(disk.Name)
	return errors.Join(os.RemoveAll(dir), os.RemoveAll(dir+followsSuffix), os.RemoveAll(dir+unreadSuffix))
}

func (d VMDir) syncFiles() error {
	return errors.Join(atomicfile.SyncDir(d.path(filesDir)), atomicfile.SyncDir(string(d)))
}

// repositoryFile cannot be mistaken for a disk, whose name has no dot.
const repositoryFile = "repository.json"

// repositoryRecord has the settings of the repository of spec.backup, with its password.
type repositoryRecord struct {
	FormatVersion int                  `json:"formatVersion"`
	Repository    runnerapi.Repository `json:"repository"`
}

// Repository returns what SetRepository stored, or nil.
func (d VMDir) Repository() (*runnerapi.Repository, error) {
	var r repositoryRecord
	err := readPrivate(d.Files(repositoryFile), &r, &r.FormatVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return &r.Repository, err
}

// SetRepository stores the settings for the VM's scheduled backups, or with nil deletes them.
func (d VMDir) SetRepository(settings *runnerapi.Repository) error {
	if settings == nil {
		return os.RemoveAll(d.Files(repositoryFile))
	}
	if err := os.MkdirAll(d.path(filesDir), 0o700); err != nil {
		return err
	}
	err := writePrivate(d.Files(repositoryFile), repositoryRecord{privateFormatVersion, *settings})
	return errors.Join(err, d.syncFiles())
}
