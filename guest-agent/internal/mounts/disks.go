package mounts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// growTimeout bounds the wait for the kernel to learn of a disk's new size.
const growTimeout = 10 * time.Second

// HandTo gives the workload's user the files that are to come, and each disk that is new.
func (s *Set) HandTo(user syscall.Credential) (err error) {
	s.owner = user
	for _, m := range s.mounts {
		if m.Kind != guestapi.MountDisk || m.ReadOnly {
			continue
		}
		// lost+found marks a disk as new. It must go, or initdb would not take the directory for empty.
		lost := filepath.Join(m.Path, "lost+found")
		entries, _ := os.ReadDir(m.Path)
		inside, missing := os.ReadDir(lost)
		isData := func(e os.DirEntry) bool {
			return e.Name() != "lost+found" && !s.leadsToMount(filepath.Join(m.Path, e.Name()))
		}
		if missing == nil && len(inside) == 0 && !slices.ContainsFunc(entries, isData) {
			err = errors.Join(err, s.chown(m), os.Remove(lost))
		}
	}
	return err
}

// chown covers the directories that were made in a disk on the way to other mounts.
func (s *Set) chown(disk *mount) error {
	err := os.Chown(disk.Path, int(s.owner.Uid), int(s.owner.Gid))
	for _, m := range s.mounts {
		for dir := filepath.Dir(m.Path); strings.HasPrefix(dir, disk.Path+"/"); dir = filepath.Dir(dir) {
			if stat := new(syscall.Stat_t); syscall.Stat(dir, stat) == nil && stat.Dev == disk.root.Dev {
				err = errors.Join(err, os.Chown(dir, int(s.owner.Uid), int(s.owner.Gid)))
			}
		}
	}
	return err
}

func (s *Set) leadsToMount(path string) bool {
	return slices.ContainsFunc(s.mounts, func(m *mount) bool { return strings.HasPrefix(m.Path+"/", path+"/") })
}

// Grow has a file system fill its disk, once that has at least that size.
func (s *Set) Grow(name string, size units.Bytes) error {
	m, err := s.find(name, guestapi.MountDisk)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		switch has, err := system.DiskSize(m.device); {
		case err != nil:
			return err
		case has >= size:
			return system.Grow(m.device, m.Path)
		case time.Since(start) > growTimeout:
			return fmt.Errorf("the guest's kernel still sees %s", has)
		}
	}
}

// Writable returns the paths of the disks that a shutdown must leave clean.
func (s *Set) Writable() (paths []string) {
	for _, m := range s.mounts {
		if m.Kind == guestapi.MountDisk && !m.ReadOnly {
			paths = append(paths, m.Path)
		}
	}
	return paths
}
