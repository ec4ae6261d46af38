package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// mark is a line in a volume's first sector, which ext4 leaves to boot loaders. It records what a runner has done to
// the volume, for a driver that may never have heard of that.
type mark struct {
	kind  markKind
	value string
}

type markKind string

const (
	// markMoved has the name of the claim that a migration has copied the volume to. No runner opens it again.
	markMoved markKind = "bellows-moved-v1"
	// markRestoring and markRestored have the ID of a restore, which may overwrite the volume when it is repeated.
	markRestoring markKind = "bellows-restoring-v1"
	markRestored  markKind = "bellows-restored-v1"

	sector = 512
)

// MovedError is the error of opening a volume that a migration has left.
type MovedError struct{ Claim string }

func (e *MovedError) Error() string {
	return fmt.Sprintf("the volume is an outdated copy: a migration has moved its data to the claim %q", e.Claim)
}

// check fails if no guest may use a volume with this mark.
func (m mark) check() error {
	switch m.kind {
	case markMoved:
		return &MovedError{m.value}
	case markRestoring:
		return errors.New("the volume holds an unfinished restore: restore a snapshot again")
	default:
		return nil
	}
}

// write is durable.
func (m mark) write(path string) error {
	f, err := openDirect(path, os.O_RDWR)
	if err != nil {
		return err
	}
	defer f.Close()
	return withFirstBlock(f, func(block []byte) error {
		clear(block[:sector])
		copy(block[:sector], string(m.kind)+" "+m.value+"\n")
		_, err := f.WriteAt(block, 0)
		return errors.Join(err, f.Sync())
	})
}

// readMark returns the zero mark for a volume that has none.
func readMark(path string) (m mark, err error) {
	f, err := openDirect(path, os.O_RDONLY)
	if err != nil {
		return m, err
	}
	defer f.Close()
	err = withFirstBlock(f, func(block []byte) error {
		line, _, _ := bytes.Cut(block[:sector], []byte("\n"))
		switch kind, value, _ := strings.Cut(string(line), " "); markKind(kind) {
		case markMoved, markRestoring, markRestored:
			m = mark{markKind(kind), value}
		}
		return nil
	})
	return m, err
}

// withFirstBlock reads the start of a file into a buffer that is aligned for O_DIRECT.
func withFirstBlock(f *os.File, use func([]byte) error) error {
	block, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	defer unix.Munmap(block) //nolint:errcheck // It cannot fail for a whole mapping.
	if _, err := f.ReadAt(block, 0); err != nil {
		return err
	}
	return use(block)
}
