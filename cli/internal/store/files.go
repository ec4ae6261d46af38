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

const filesDir, followsSuffix = "files", ".follows"

// Copy is what a VM has of a ConfigMap or Secret.
type Copy struct {
	Files []guestapi.File
	// FollowsHost means that no manifest supplied it, so that the host's Secret of its name replaces it.
	FollowsHost bool
}

// Files returns the directory with the files of one of a VM's FileDisks.
func (d VMDir) Files(disk string) string { return d.path(filepath.Join(filesDir, disk)) }

// ReadCopy returns an error that wraps fs.ErrNotExist if the disk has none.
func (d VMDir) ReadCopy(disk v1.Disk) (Copy, error) {
	files, err := datadir.Read(d.Files(disk.Name))
	_, pinned := os.Stat(d.Files(disk.Name) + followsSuffix)
	return Copy{Files: files, FollowsHost: pinned == nil}, err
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
	var err error
	if c.FollowsHost {
		err = os.WriteFile(dir+followsSuffix, nil, 0o600)
	} else {
		err = os.RemoveAll(dir + followsSuffix)
	}
	return errors.Join(err, d.syncFiles(), d.mirrorInMemory(vm, disk, c.Files))
}

// RemoveCopy deletes a disk's files.
func (d VMDir) RemoveCopy(disk v1.Disk) error {
	return errors.Join(os.RemoveAll(d.Files(disk.Name)), os.RemoveAll(d.Files(disk.Name)+followsSuffix))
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
