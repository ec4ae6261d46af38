package store

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/vm-builder/internal/scratch"
)

// Entry is a record with what its files tell.
type Entry struct {
	Record
	Named  bool
	Size   units.Bytes
	Stored time.Time

	file string
}

// List returns the records that can be read, by name, and an error for the others.
func (s *Store) List() (entries []Entry, failed error) {
	files, err := os.ReadDir(s.path(recordsDir))
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if strings.HasPrefix(file.Name(), ".") {
			continue
		}
		e, err := s.entry(file)
		if err == nil {
			entries = append(entries, e)
		} else if !errors.Is(err, fs.ErrNotExist) {
			failed = errors.Join(failed, err)
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return entries, failed
}

func (s *Store) entry(file fs.DirEntry) (Entry, error) {
	r, err := s.read(file.Name())
	if err != nil {
		return Entry{}, err
	}
	record, err1 := file.Info()
	disk, err2 := os.Stat(s.DiskPath(r))
	if err := errors.Join(err1, err2); err != nil {
		return Entry{}, err
	}
	return Entry{r, Name(r.Name).Key().file() == file.Name(), units.Bytes(disk.Size()), record.ModTime(), file.Name()}, nil
}

// Remove deletes the chosen records, and at once every disk that no record is left for.
func (s *Store) Remove(chosen func(Entry) bool) (removed []Entry, err error) {
	scratch.Sweep(s.TempDir())
	err = s.locked(func() error {
		entries, _ := s.List()
		for _, e := range entries {
			if !chosen(e) {
				continue
			}
			if err := os.Remove(s.path(recordsDir, e.file)); err != nil {
				return err
			}
			removed = append(removed, e)
		}
		return s.sweepDisks(func(fs.FileInfo) bool { return true })
	})
	return removed, err
}
