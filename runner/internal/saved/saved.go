// Package saved keeps the state of a sleeping VM in its runner's folder.
//
// There are two files, which only their owner can read. One has QEMU's stream of memory and devices.
// The other, which is written last and removed first, has a line that states the format, a line with
// the SHA-256 of the rest, and then a Record as JSON. A VM sleeps there exactly while that file exists.
package saved

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
)

const (
	formatLine = "bellows sleep 1\n"
	bufferSize = 256 << 10
)

// anyFormat matches the first line of what any release writes.
var anyFormat = regexp.MustCompile(`^bellows sleep [0-9]+$`)

// castagnoli is computed by the CPU, many times faster than QEMU loads the same bytes.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Damage is proof that a saved state can never be resumed. Any other error may pass.
type Damage string

func (d Damage) Error() string { return string(d) }

// IsDamage reports whether err is or wraps a Damage.
func IsDamage(err error) bool {
	_, damaged := errors.AsType[Damage](err)
	return damaged
}

// Record describes a sleeping VM.
type Record struct {
	// VM has Asleep set.
	VM migrate.Offer `json:"vm"`
	// Disks are as the VM left them. Its memory holds a cache of them, and is of no use with others.
	Disks []Stamp `json:"disks"`
}

// Stamp changes whenever a file is written.
type Stamp struct {
	Size       int64 `json:"size"`
	ModifiedNs int64 `json:"modifiedNs"`
}

// Stamps returns those of some files.
func Stamps(files []*os.File) (stamps []Stamp, err error) {
	for _, f := range files {
		info, err := f.Stat()
		if err != nil {
			return nil, err
		}
		stamps = append(stamps, Stamp{info.Size(), info.ModTime().UnixNano()})
	}
	return stamps, nil
}

// Store is a runner's folder.
type Store string

func (s Store) path(name string) string { return filepath.Join(string(s), name) }

// Exists reports whether a VM sleeps here.
func (s Store) Exists() bool {
	_, err := os.Lstat(s.path(runnerapi.SleepFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// CreateMemory makes an empty file for QEMU's stream.
func (s Store) CreateMemory() (*os.File, error) {
	return os.OpenFile(s.path(runnerapi.SleepMemoryFile), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
}

// OpenMemory opens QEMU's stream, unchecked.
func (s Store) OpenMemory() (*os.File, error) {
	f, err := os.Open(s.path(runnerapi.SleepMemoryFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Damage("the file of its memory is gone")
	}
	return f, err
}

// WriteMemory stores QEMU's stream durably.
func (s Store) WriteMemory(stream io.Reader) (migrate.Checksum, error) {
	f, err := s.CreateMemory()
	if err != nil {
		return migrate.Checksum{}, err
	}
	sum, err := checksum(io.TeeReader(stream, f))
	return sum, cmp.Or(err, f.Sync(), f.Close())
}

// CheckMemory fails unless a stream is the one that was written. It leaves the file's offset alone.
func CheckMemory(f *os.File, want migrate.Checksum) error {
	got, err := checksum(io.NewSectionReader(f, 0, int64(want.Size)+1))
	if err == nil && got != want {
		return Damage("its memory does not match its checksum")
	}
	return err
}

func checksum(r io.Reader) (migrate.Checksum, error) {
	hash := crc32.New(castagnoli)
	n, err := io.CopyBuffer(hash, r, make([]byte, bufferSize))
	return migrate.Checksum{Size: units.Bytes(n), CRC32C: hash.Sum32()}, err
}

// Seal makes the VM sleep here. Its memory and its disks must be durable.
func (s Store) Seal(r Record) error {
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.Write(s.path(runnerapi.SleepFile), fmt.Appendf(nil, "%s%x\n%s", formatLine, sha256.Sum256(body), body), 0o600)
}

// Read returns what Seal wrote.
func (s Store) Read() (Record, error) {
	data, err := os.ReadFile(s.path(runnerapi.SleepFile))
	if err != nil {
		return Record{}, err
	}
	return parse(data)
}

func parse(data []byte) (r Record, err error) {
	rest, known := bytes.CutPrefix(data, []byte(formatLine))
	if !known {
		line, _, _ := bytes.Cut(data, []byte("\n"))
		if !anyFormat.Match(line) {
			return r, Damage("its record does not begin with its format")
		}
		return r, fmt.Errorf("its format is %.40q, and this release reads %q", line, formatLine[:len(formatLine)-1])
	}
	sum, body, _ := bytes.Cut(rest, []byte("\n"))
	if string(sum) != fmt.Sprintf("%x", sha256.Sum256(body)) {
		return r, Damage("its record does not match its checksum")
	}
	if err = json.Unmarshal(body, &r); err == nil && r.VM.Asleep == nil {
		err = Damage("its record is not of a sleeping VM")
	}
	return r, err
}

// Spend ends the sleep, durably. It must return before the guest runs, or a crash could have the
// same state resumed twice, the second time with disks that have moved on.
func (s Store) Spend() error {
	if err := os.Remove(s.path(runnerapi.SleepFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return atomicfile.SyncDir(string(s))
}

// Discard removes both files.
func (s Store) Discard() error {
	return errors.Join(s.Spend(), os.RemoveAll(s.path(runnerapi.SleepMemoryFile)))
}
