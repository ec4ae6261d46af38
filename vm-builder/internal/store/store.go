// Package store owns the directory of VM images on one host.
//
//	format              the version of this layout
//	disks/HEX.qcow2     read-only, named by their SHA-256
//	records/HEX.json    the Record of a named image, or of a converted source
//	tmp/                builds in progress
//
// A disk is durable before a record points to it, and a record is replaced in one rename,
// so readers need no lock and a crash leaves at worst a disk that nothing points to.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/atomicfile"
)

const (
	formatVersion = 1

	formatFile = "format"
	disksDir   = "disks"
	recordsDir = "records"
	tmpDir     = "tmp"
)

// Store is safe for concurrent use, also by several processes.
type Store struct{ dir string }

// Open opens the store under home, creating it if needed.
func Open(home string) (*Store, error) {
	dir, err := filepath.Abs(filepath.Join(home, "images"))
	if err != nil {
		return nil, err
	}
	s := &Store{dir}
	if err := s.prepare(); err != nil {
		return nil, fmt.Errorf("open the image store %s: %w", dir, err)
	}
	return s, nil
}

func (s *Store) prepare() error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if err := s.checkFormat(); err != nil {
		return err
	}
	for _, sub := range []string{disksDir, recordsDir, tmpDir} {
		if err := os.MkdirAll(s.path(sub), 0o700); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) checkFormat() error {
	data, err := os.ReadFile(s.path(formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return atomicfile.Write(s.path(formatFile), fmt.Appendln(nil, formatVersion), 0o600)
	} else if err != nil {
		return err
	}
	switch version, err := strconv.Atoi(strings.TrimSpace(string(data))); {
	case err != nil || version < 1:
		return errors.New("its format file is damaged: remove the directory and build the images again")
	case version > formatVersion:
		return fmt.Errorf("it has format %d, but this release reads up to format %d: upgrade Bellows, "+
			"or set BELLOWS_HOME to another directory", version, formatVersion)
	}
	return nil
}

// TempDir is where builds should work: a disk moves from there into the store by rename.
func (s *Store) TempDir() string { return s.path(tmpDir) }

func (s *Store) path(elem ...string) string { return filepath.Join(s.dir, filepath.Join(elem...)) }

// locked runs change while no other writer does.
func (s *Store) locked(change func() error) error {
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", s.dir, err)
	}
	return change()
}
