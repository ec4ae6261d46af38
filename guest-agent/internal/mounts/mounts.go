// Package mounts manages the guest's swap disk, and its file systems other than the root.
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
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

const noSuidNoDev = unix.MS_NOSUID | unix.MS_NODEV

// SwapLink is a symbolic link to the swap disk.
const SwapLink = "/dev/.swap"

// Set is the mounts of one guest.
type Set struct {
	mounts []*mount
}

type mount struct {
	guestapi.Mount
	device string
	owner  syscall.Credential
	// root is the file system's top directory.
	root unix.Stat_t
	// mu serializes changes to the mount.
	mu sync.Mutex
}

// Mount mounts everything, parents first, and turns swap on.
func Mount(b *guestapi.Boot) (*Set, error) {
	s := &Set{}
	for _, m := range b.Mounts {
		// Resolve the image's symbolic links, such as /var/run, to see which mounts are nested.
		m.Path = resolve(filepath.Clean(m.Path))
		s.mounts = append(s.mounts, &mount{Mount: m})
	}
	s.setAsideCovered()
	slices.SortFunc(s.mounts, func(a, b *mount) int { return cmp.Compare(a.Path, b.Path) })
	for _, step := range []func(*mount) error{(*mount).mount, (*mount).finish} {
		for _, m := range s.mounts {
			if err := step(m); err != nil {
				return nil, fmt.Errorf("mount disk %s at %s: %w", m.Name, m.Path, err)
			}
		}
	}
	if b.Swap {
		if err := startSwap(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// resolve follows symbolic links in the part of a path that exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}

func (m *mount) mount() error {
	attach := m.attach
	if m.FromImage {
		attach = m.attachFromImage
	}
	if err := attach(); err != nil {
		return err
	}
	return unix.Stat(m.Path, &m.root)
}

// finish runs after everything is mounted, so that a read-only files mount can contain mount points.
func (m *mount) finish() error {
	var now unix.Stat_t
	if err := unix.Stat(m.Path, &now); err != nil || now.Dev != m.root.Dev {
		return errors.New("another disk hides it through a symbolic link")
	}
	if m.Kind == guestapi.MountFiles && m.SubPath == "" || m.Sealed {
		return m.makeReadOnly()
	}
	return nil
}

func (m *mount) makeReadOnly() error {
	return unix.Mount("", m.Path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|noSuidNoDev, "")
}

func (m *mount) attach() error {
	if m.SubPath != "" {
		return m.prepareSubPath()
	}
	if err := os.MkdirAll(m.Path, 0o755); err != nil {
		return err
	}
	flags := uintptr(unix.MS_RELATIME)
	if m.ReadOnly {
		flags |= unix.MS_RDONLY
	}
	switch m.Kind {
	case guestapi.MountTmpfs:
		return unix.Mount("tmpfs", m.Path, "tmpfs", flags|noSuidNoDev,
			system.ManyInodes+",mode=1777,size="+strconv.FormatInt(int64(m.Size), 10))
	case guestapi.MountFiles:
		return m.mountFiles()
	case guestapi.MountDisk:
		return m.mountDisk(flags)
	default:
		return fmt.Errorf("the guest agent does not support the kind %q", m.Kind)
	}
}

func (m *mount) mountDisk(flags uintptr) (err error) {
	m.device, err = system.FindDisk(m.Serial)
	if err != nil {
		return err
	}
	// A file system with errors must not keep acknowledging writes.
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
		log.Printf("cannot grow disk %s: %v", m.Name, err)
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
	// Lock the agent's memory: it must respond fastest when memory is short, and Secrets pass through it.
	return errors.Join(os.Symlink(device, SwapLink), ResizeSwap(device, size),
		unix.Mlockall(unix.MCL_CURRENT|unix.MCL_FUTURE|unix.MCL_ONFAULT))
}

func (s *Set) find(name string, kind guestapi.MountKind) (*mount, error) {
	if i := slices.IndexFunc(s.mounts, func(m *mount) bool { return m.Name == name && m.Kind == kind }); i >= 0 {
		return s.mounts[i], nil
	}
	return nil, fmt.Errorf("the guest has no mount %q of kind %s", name, kind)
}
