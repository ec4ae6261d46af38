// Package mounts owns the guest's file systems beside the root, and its swap disk.
package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/swap"
	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/guest-agent/internal/tools"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// growTimeout bounds the wait for the kernel to learn of a disk's new size.
const growTimeout = 10 * time.Second

// Set is the mounts of one guest.
type Set struct {
	mounts []*mount
	owner  syscall.Credential
}

type mount struct {
	guestapi.Mount
	device string
	// mu keeps two changes apart.
	mu sync.Mutex
}

// Mount mounts everything, each before what is inside it, and turns swap on.
func Mount(b *guestapi.Boot) (*Set, error) {
	s := &Set{}
	for _, m := range b.Mounts {
		m.Path = filepath.Clean(m.Path)
		s.mounts = append(s.mounts, &mount{Mount: m})
	}
	slices.SortFunc(s.mounts, func(a, b *mount) int { return cmp.Compare(a.Path, b.Path) })
	for _, m := range s.mounts {
		if err := m.mount(); err != nil {
			return nil, fmt.Errorf("mount disk %s at %s: %w", m.Name, m.Path, err)
		}
	}
	if b.Swap {
		if err := startSwap(); err != nil {
			return nil, err
		}
	}
	if err := tools.Install(); err != nil {
		// A VM whose root disk is full must still boot.
		log.Printf("the commands in /neonvm/bin are missing: %v", err)
	}
	return s, nil
}

func (m *mount) mount() error {
	if err := os.MkdirAll(m.Path, 0o755); err != nil {
		return err
	}
	flags := uintptr(unix.MS_RELATIME)
	if m.ReadOnly {
		flags |= unix.MS_RDONLY
	}
	switch m.Kind {
	case guestapi.MountTmpfs:
		return unix.Mount("tmpfs", m.Path, "tmpfs", flags|unix.MS_NOSUID|unix.MS_NODEV, "mode=1777,size="+strconv.FormatInt(int64(m.Size), 10))
	case guestapi.MountFiles:
		return m.mountFiles()
	case guestapi.MountDisk:
		return m.mountDisk(flags)
	default:
		return fmt.Errorf("the agent does not know the kind %q", m.Kind)
	}
}

func (m *mount) mountDisk(flags uintptr) (err error) {
	if m.device, err = system.FindDisk(m.Serial); err != nil {
		return err
	}
	// A file system that has met an error must not go on to acknowledge writes.
	options := "errors=remount-ro"
	if m.Discard {
		options += ",discard"
	}
	if m.Quotas {
		options += ",prjquota"
	}
	if err := unix.Mount(m.device, m.Path, "ext4", flags, options); errors.Is(err, unix.EROFS) {
		return errors.New("its journal must be replayed, so mount it once without readOnly")
	} else if err != nil || m.ReadOnly {
		return err
	}
	if err := system.Grow(m.device, m.Path); err != nil {
		log.Printf("disk %s keeps its size: %v", m.Name, err)
	}
	return nil
}

func startSwap() error {
	device, err := system.FindDisk(guestapi.SwapSerial)
	if err != nil {
		return err
	}
	size, err := system.DiskSize(device)
	if err != nil {
		return err
	}
	// The agent must answer most quickly just when memory is short.
	return errors.Join(os.Symlink(device, tools.SwapLink), swap.Resize(device, size), unix.Mlockall(unix.MCL_CURRENT|unix.MCL_ONFAULT))
}

// HandTo gives the workload's user the files that are to come, and each disk that is new.
func (s *Set) HandTo(user syscall.Credential) (err error) {
	s.owner = user
	for _, m := range s.mounts {
		if m.Kind != guestapi.MountDisk || m.ReadOnly {
			continue
		}
		// lost+found marks a disk as new. It must go, or initdb would not take the folder for empty.
		lost := filepath.Join(m.Path, "lost+found")
		entries, _ := os.ReadDir(m.Path)
		inside, missing := os.ReadDir(lost)
		isData := func(e os.DirEntry) bool {
			return e.Name() != "lost+found" && !s.leadsToMount(filepath.Join(m.Path, e.Name()))
		}
		if missing == nil && len(inside) == 0 && !slices.ContainsFunc(entries, isData) {
			err = errors.Join(err, os.Chown(m.Path, int(user.Uid), int(user.Gid)), os.Remove(lost))
		}
	}
	return err
}

func (s *Set) leadsToMount(path string) bool {
	return slices.ContainsFunc(s.mounts, func(m *mount) bool { return strings.HasPrefix(m.Path+"/", path+"/") })
}

func (s *Set) find(name string, kind guestapi.MountKind) (*mount, error) {
	if i := slices.IndexFunc(s.mounts, func(m *mount) bool { return m.Name == name && m.Kind == kind }); i >= 0 {
		return s.mounts[i], nil
	}
	return nil, fmt.Errorf("the guest has no mount %q of kind %s", name, kind)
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
