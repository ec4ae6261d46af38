// Package scratch owns the directories that builds work in, and removes those of dead builds.
//
// A build holds a lock on its directory. The kernel drops the lock however the process ends,
// so a directory that can be locked has no owner.
package scratch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const prefix = ".vm-builder-scratch-"

// Dir is a private directory that lasts until Remove.
type Dir struct {
	Path string
	lock *os.File
}

// New makes a directory in parent.
func New(parent string) (*Dir, error) {
	for {
		path, err := os.MkdirTemp(parent, prefix)
		if err != nil {
			return nil, err
		}
		d, err := claim(path, unix.LOCK_EX)
		// Another build's Sweep can take the directory between its creation and its lock.
		if !errors.Is(err, fs.ErrNotExist) {
			return d, err
		}
	}
}

// Sweep removes the directories in parent whose builds were killed. What it cannot remove is
// no reason to fail a build, and is tried again next time.
func Sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, e := range entries {
		if !e.IsDir() || !strings.HasPrefix(e.Name(), prefix) {
			continue
		}
		if d, err := claim(filepath.Join(parent, e.Name()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			d.Remove()
		}
	}
}

func claim(path string, how int) (*Dir, error) {
	lock, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(lock.Fd()), how)
	if err == nil {
		_, err = os.Lstat(path)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), lock.Close())
	}
	return &Dir{Path: path, lock: lock}, nil
}

// Remove deletes the directory. If that fails, a later Sweep does it.
func (d *Dir) Remove() {
	_ = os.RemoveAll(d.Path)
	_ = d.lock.Close()
}

// Explain replaces err if its real cause is a full disk, which each tool reports in its own
// way, if at all. Call it before Remove frees the space.
func (d *Dir) Explain(err error) error {
	if err == nil || !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) && !d.full() {
		return err
	}
	return fmt.Errorf("%w in %s: free some, a build needs about twice the image's unpacked size",
		unix.ENOSPC, filepath.Dir(d.Path))
}

func (d *Dir) full() bool {
	const nearlyNothing = 256 // blocks
	var st unix.Statfs_t
	return unix.Statfs(d.Path, &st) == nil && st.Blocks > 0 && st.Bavail < nearlyNothing
}
