package mounts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/copytree"
)

const (
	// imageView shows what a disk that is being mounted hides.
	imageView = "/dev/.image"
	// coveredDir has the disks for VOLUMEs that turn out to be on another disk.
	coveredDir = "/dev/.covered"
	// copyingMark is in a disk until the image's files are all there.
	copyingMark = ".bellows-copying"
)

// setAsideCovered moves the disk for a VOLUME that a link puts at or below another disk, which it must not hide.
func (s *Set) setAsideCovered() {
	for _, m := range s.mounts {
		covers := func(o *mount) bool { return o != m && strings.HasPrefix(m.Path+"/", o.Path+"/") }
		if m.FromImage && slices.ContainsFunc(s.mounts, covers) {
			m.Path = filepath.Join(coveredDir, m.Name)
		}
	}
}

// attachFromImage is attach, and gives a new disk what the image has at its path.
func (m *mount) attachFromImage() error {
	_, missing := os.Stat(m.Path)
	if missing != nil {
		return m.attach()
	}
	err := os.MkdirAll(imageView, 0o700)
	if err == nil {
		err = unix.Mount(m.Path, imageView, "", unix.MS_BIND, "")
	}
	if err != nil {
		return err
	}
	defer unix.Unmount(imageView, unix.MNT_DETACH) //nolint:errcheck // It is mounted.
	err = m.attach()
	if err != nil {
		return err
	}
	err = fillIfNew(m.Path, imageView, unix.Sync)
	if err != nil {
		return fmt.Errorf("copy the image's files: %w", err)
	}
	return nil
}

// fillIfNew copies into a disk that has only mke2fs's lost+found, or a copy that was cut short.
func fillIfNew(disk, image string, sync func()) error {
	lost, mark := filepath.Join(disk, "lost+found"), filepath.Join(disk, copyingMark)
	entries, err := os.ReadDir(disk)
	if err != nil {
		return err
	}
	recovered, missing := os.ReadDir(lost)
	switch {
	case len(entries) == 1 && missing == nil && len(recovered) == 0:
		err = os.Rename(lost, mark)
	case slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == copyingMark }):
		for _, e := range entries {
			if e.Name() != copyingMark {
				err = errors.Join(err, os.RemoveAll(filepath.Join(disk, e.Name())))
			}
		}
	default:
		return nil
	}
	if err == nil {
		err = copytree.Into(disk, image)
	}
	if err != nil {
		return err
	}
	// The mark goes only after the files are durable, and before the workload can write.
	sync()
	defer sync()
	return os.Remove(mark)
}
