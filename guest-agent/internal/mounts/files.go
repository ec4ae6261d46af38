package mounts

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/datadir"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// filesDir has the agent's own, writable view of each mount of files.
const filesDir = "/dev/.files"

func (m *mount) ownView() string { return filepath.Join(filesDir, m.Name) }

// mountFiles uses ramfs, which unlike tmpfs never goes to the swap disk.
func (m *mount) mountFiles() error {
	if err := os.MkdirAll(m.ownView(), 0o700); err != nil {
		return err
	}
	if err := unix.Mount("ramfs", m.ownView(), "ramfs", inert, "mode=755"); err != nil {
		return err
	}
	return unix.Mount(m.ownView(), m.Path, "", unix.MS_BIND, "")
}

// SetFiles replaces a mount's files all at once. The same ones again, as after a migration,
// change nothing that a program could notice.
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
	if had, err := datadir.Read(m.ownView()); err == nil && slices.EqualFunc(had, files, same) {
		return nil
	}
	return datadir.Write(m.ownView(), files, func(f *os.File) error { return f.Chown(int(s.owner.Uid), int(s.owner.Gid)) })
}
