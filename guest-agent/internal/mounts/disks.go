package mounts

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/process"
	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/internal/datadir"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// growTimeout bounds the wait for the kernel to learn of a disk's new size.
const growTimeout = 10 * time.Second

// SetOwner makes the workload's user the owner of each new disk, and of the files that SetFiles writes
// unless their mount names its own.
func (s *Set) SetOwner(user syscall.Credential) (err error) {
	for _, m := range s.mounts {
		m.owner = user
		if m.Owner != "" {
			named, lookupErr := process.LookUpUser(m.Owner)
			if lookupErr != nil {
				return fmt.Errorf("the owner %q of the files in %s is not in the image: %w", m.Owner, m.Path, lookupErr)
			}
			m.owner = syscall.Credential{Uid: uint32(named.Uid), Gid: uint32(named.Gid)}
		}
		if m.Kind != guestapi.MountDisk || m.ReadOnly || m.Sealed {
			continue
		}
		// An empty lost+found marks a new disk. Remove it, because initdb requires an empty directory.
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

// chown also covers the directories that were created in the disk as parents of other mount points.
func (s *Set) chown(disk *mount) error {
	err := os.Chown(disk.Path, int(disk.owner.Uid), int(disk.owner.Gid))
	for _, m := range s.mounts {
		for dir := filepath.Dir(m.Path); strings.HasPrefix(dir, disk.Path+"/"); dir = filepath.Dir(dir) {
			if stat := new(syscall.Stat_t); syscall.Stat(dir, stat) == nil && stat.Dev == disk.root.Dev {
				err = errors.Join(err, os.Chown(dir, int(disk.owner.Uid), int(disk.owner.Gid)))
			}
		}
	}
	return err
}

func (s *Set) leadsToMount(path string) bool {
	return slices.ContainsFunc(s.mounts, func(m *mount) bool { return strings.HasPrefix(m.Path+"/", path+"/") })
}

// Grow waits until the kernel sees the disk's new size, and then grows its file system.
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
			return fmt.Errorf("the guest's kernel still sees a disk of %s", has)
		}
	}
}

// Writable returns the mount points of the disks that a shutdown must leave clean.
func (s *Set) Writable() (paths []string) {
	for _, m := range s.mounts {
		if m.Kind == guestapi.MountDisk && !m.ReadOnly && !m.Sealed {
			paths = append(paths, m.Path)
		}
	}
	return paths
}

// filesDir holds the agent's writable view of each ConfigMap or Secret mount.
const filesDir = "/dev/.files"

func (m *mount) writableView() string { return filepath.Join(filesDir, m.Name) }

// mountView uses ramfs, which unlike tmpfs never goes to the swap disk.
func (m *mount) mountView() error {
	if err := os.MkdirAll(m.writableView(), 0o700); err != nil {
		return err
	}
	return unix.Mount("ramfs", m.writableView(), "ramfs", noSuidNoDev, "mode=755")
}

func (m *mount) mountFiles() error {
	if err := m.mountView(); err != nil {
		return err
	}
	return unix.Mount(m.writableView(), m.Path, "", unix.MS_BIND, "")
}

// prepareSubPath makes a file to mount on. The mount itself has to wait for the files.
func (m *mount) prepareSubPath() error {
	if err := os.MkdirAll(filepath.Dir(m.Path), 0o755); err != nil {
		return err
	}
	point, err := os.OpenFile(m.Path, os.O_RDONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	point.Close()
	return m.mountView()
}

// mountSubPath leaves the guest with the file as it was at boot, as in a pod.
func (m *mount) mountSubPath() error {
	if err := unix.Mount(filepath.Join(m.writableView(), m.SubPath), m.Path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount the file %s of disk %s at %s: %w", m.SubPath, m.Name, m.Path, err)
	}
	return m.makeReadOnly()
}

// SetFiles atomically replaces a mount's files. Setting the same files again, as after a migration, does nothing.
func (s *Set) SetFiles(name string, files []guestapi.File) error {
	m, err := s.find(name, guestapi.MountFiles)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	same := func(a, b guestapi.File) bool {
		return a.Path == b.Path && a.Mode == b.Mode && bytes.Equal(a.Data, b.Data)
	}
	if had, err := datadir.Read(m.writableView()); err == nil && (m.SubPath != "" || slices.EqualFunc(had, files, same)) {
		return nil
	}
	err = datadir.Write(m.writableView(), files, func(f *os.File) error {
		return f.Chown(int(m.owner.Uid), int(m.owner.Gid))
	})
	if err != nil || m.SubPath == "" {
		return err
	}
	return m.mountSubPath()
}
