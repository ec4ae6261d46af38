package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const scratchPrefix = ".vm-builder-scratch-"

// Scratch is a build's private working directory, which lasts until Remove. The build holds a lock on it. The kernel
// releases the lock however the process exits, so a directory that can be locked is abandoned.
type Scratch struct {
	Path string
	lock *os.File
}

// NewScratch creates a scratch directory in parent.
func NewScratch(parent string) (*Scratch, error) {
	for {
		path, err := os.MkdirTemp(parent, scratchPrefix)
		if err != nil {
			return nil, err
		}
		d, err := lockScratch(path, unix.LOCK_EX)
		// Another build's SweepScratch can remove the directory between its creation and its lock.
		if !errors.Is(err, fs.ErrNotExist) {
			return d, err
		}
	}
}

// SweepScratch removes the abandoned scratch directories in parent. Failures are ignored, and retried next time.
func SweepScratch(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, e := range entries {
		if !e.IsDir() || !strings.HasPrefix(e.Name(), scratchPrefix) {
			continue
		}
		if d, err := lockScratch(filepath.Join(parent, e.Name()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			d.Remove()
		}
	}
}

func lockScratch(path string, how int) (*Scratch, error) {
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
	return &Scratch{Path: path, lock: lock}, nil
}

// Remove deletes the directory. If that fails, a later SweepScratch does it.
func (d *Scratch) Remove() {
	_ = os.RemoveAll(d.Path)
	_ = d.lock.Close()
}

// Explain replaces err if its real cause is a full disk, which each tool reports in its own
// way, if at all. Call it before Remove frees the space.
func (d *Scratch) Explain(err error) error {
	if err == nil || !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) && !d.full() {
		return err
	}
	return fmt.Errorf("%w in %s: free some space; a build needs about twice the image's unpacked size",
		unix.ENOSPC, filepath.Dir(d.Path))
}

func (d *Scratch) full() bool {
	const nearlyNothing = 256 // blocks
	var st unix.Statfs_t
	return unix.Statfs(d.Path, &st) == nil && st.Blocks > 0 && st.Bavail < nearlyNothing
}
