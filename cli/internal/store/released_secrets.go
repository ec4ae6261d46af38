package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bellows-vm/bellows/internal/datadir"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// The first release kept a VM's Secrets only in memory, where its supervisors still read them, and left a marker for
// each in the VM's directory.
const markerPrefix = "secret-"

func memoryDir(vm *v1.VirtualMachine) string { return "/dev/shm/bellows-secrets-" + string(vm.UID) }

// hasMemoryDir guards against a directory that another user has planted in the world-writable /dev/shm.
func hasMemoryDir(vm *v1.VirtualMachine) bool {
	var stat syscall.Stat_t
	err := syscall.Lstat(memoryDir(vm), &stat)
	return err == nil && int(stat.Uid) == os.Geteuid() && stat.Mode == syscall.S_IFDIR|0o700
}

// LostSecret reports whether a disk that has no files had a Secret that was only in memory.
func (d VMDir) LostSecret(disk v1.Disk) bool {
	_, err := os.Stat(d.path(markerPrefix + disk.Name))
	return err == nil
}

// AdoptSecrets copies the Secrets that are only in memory to the VM's directory. It needs no lock.
func (d VMDir) AdoptSecrets() error {
	entries, _ := os.ReadDir(string(d))
	if !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), markerPrefix) }) {
		return nil
	}
	record, err := d.Load()
	if err != nil || !hasMemoryDir(record.VM) {
		return err
	}
	for _, disk := range record.VM.Spec.Disks {
		if !d.LostSecret(disk) {
			continue
		}
		if err := d.adopt(filepath.Join(memoryDir(record.VM), disk.Name), disk); err != nil {
			return fmt.Errorf("move the Secret of disk %s out of /dev/shm: %w", disk.Name, err)
		}
	}
	return nil
}

// adopt never replaces files that another command has written.
func (d VMDir) adopt(from string, disk v1.Disk) error {
	files, err := datadir.Read(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	err = createPrivateDir(d.Files(disk.Name), func(temp string) error { return datadir.WriteDurably(temp, files, true) })
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.RemoveAll(d.path(markerPrefix + disk.Name))
}

// mirrorInMemory keeps a Secret current for a supervisor of the first release.
func (d VMDir) mirrorInMemory(vm *v1.VirtualMachine, disk v1.Disk, files []guestapi.File) error {
	dir := filepath.Join(memoryDir(vm), disk.Name)
	if _, err := os.Stat(dir); err == nil && hasMemoryDir(vm) {
		if err := datadir.Write(dir, files, nil); err != nil {
			return err
		}
	}
	return os.RemoveAll(d.path(markerPrefix + disk.Name))
}

// MoveSecrets is AdoptSecrets for a VM that has no supervisor, and then deletes them from memory.
func (d VMDir) MoveSecrets() error {
	if err := d.AdoptSecrets(); err != nil {
		return err
	}
	return d.removeSecrets()
}

func (d VMDir) removeSecrets() error {
	if r, err := d.Load(); err == nil && hasMemoryDir(r.VM) {
		return os.RemoveAll(memoryDir(r.VM))
	}
	return nil
}
