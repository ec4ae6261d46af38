package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/bellows-vm/bellows/internal/datadir"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// Home returns the $BELLOWS_HOME that contains the directory.
func (d VMDir) Home() string { return filepath.Dir(filepath.Dir(string(d))) }

// secretsDir is on tmpfs, so that Secrets never reach a disk. They are lost when the host reboots.
func secretsDir(vm *v1.VirtualMachine) string { return "/dev/shm/bellows-secrets-" + string(vm.UID) }

// Files returns the directory with the files of a VM's ConfigMap or Secret.
func (d VMDir) Files(vm *v1.VirtualMachine, disk v1.Disk) string {
	if disk.Secret != nil {
		return filepath.Join(secretsDir(vm), disk.Name)
	}
	return d.path(filepath.Join("files", disk.Name))
}

// HasFiles reports whether a disk's files have been written.
func (d VMDir) HasFiles(vm *v1.VirtualMachine, disk v1.Disk) bool {
	_, err := datadir.Read(d.Files(vm, disk))
	return err == nil && checkPrivate(filepath.Dir(d.Files(vm, disk))) == nil
}

// SetFiles replaces a disk's files.
func (d VMDir) SetFiles(vm *v1.VirtualMachine, disk v1.Disk, files []guestapi.File) error {
	dir := d.Files(vm, disk)
	if err := errors.Join(os.MkdirAll(filepath.Dir(dir), 0o700), checkPrivate(filepath.Dir(dir))); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if disk.Secret != nil && len(files) > 0 {
		if err := os.WriteFile(d.hadSecret(disk), nil, 0o600); err != nil {
			return err
		}
	}
	return datadir.Write(dir, files, func(f *os.File) error { return f.Sync() })
}

// HadSecret reports whether a disk was ever given a Secret's files.
func (d VMDir) HadSecret(disk v1.Disk) bool {
	_, err := os.Stat(d.hadSecret(disk))
	return err == nil
}

func (d VMDir) hadSecret(disk v1.Disk) string { return d.path("secret-" + disk.Name) }

// checkPrivate guards against a directory that another user has planted in the world-writable /dev/shm.
func checkPrivate(dir string) error {
	var stat syscall.Stat_t
	err := syscall.Lstat(dir, &stat)
	if err != nil || int(stat.Uid) != os.Geteuid() || stat.Mode != syscall.S_IFDIR|0o700 {
		return fmt.Errorf("%s is not a private directory owned by you", dir)
	}
	return nil
}

func (d VMDir) removeSecrets() error {
	if r, err := d.Load(); err == nil && r.VM.UID != "" {
		return os.RemoveAll(secretsDir(r.VM))
	}
	return nil
}
