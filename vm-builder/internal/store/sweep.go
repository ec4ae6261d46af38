package store

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/bellows-vm/bellows/vm-builder/internal/scratch"
)

// grace is how long a disk outlives its last record. Whoever was handed its path just
// before has that long to hard-link it.
const grace = 10 * time.Minute

func (s *Store) startGrace(r Record, now time.Time) error { return os.Chtimes(s.DiskPath(r), now, now) }

// Sweep removes what killed builds left behind, and disks that no record points to. What it
// cannot remove is tried again next time.
func (s *Store) Sweep(now time.Time) {
	scratch.Sweep(s.TempDir())
	_ = s.locked(func() error {
		return s.sweepDisks(func(disk fs.FileInfo) bool { return now.Sub(disk.ModTime()) > grace })
	})
}

// sweepDisks removes the disks that are due and that no record points to. It needs the lock.
func (s *Store) sweepDisks(due func(fs.FileInfo) bool) error {
	used, err := s.sweepRecords()
	if err != nil {
		return err // Any disk could be the one that an unreadable record needs.
	}
	disks, err := os.ReadDir(s.path(disksDir))
	for _, disk := range disks {
		path := s.path(disksDir, disk.Name())
		if info, gone := disk.Info(); gone == nil && !used[path] && due(info) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// sweepRecords removes half-written records, and returns the disks of the others.
func (s *Store) sweepRecords() (used map[string]bool, err error) {
	files, err := os.ReadDir(s.path(recordsDir))
	if err != nil {
		return nil, err
	}
	used = map[string]bool{}
	for _, file := range files {
		if strings.HasPrefix(file.Name(), ".") {
			_ = os.Remove(s.path(recordsDir, file.Name()))
			continue
		}
		r, err := s.read(file.Name())
		if err != nil {
			return nil, err
		}
		used[s.DiskPath(r)] = true
	}
	return used, nil
}
