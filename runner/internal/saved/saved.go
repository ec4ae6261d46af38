// Package saved keeps the state of a sleeping VM in its runner's directory.
//
// There are two files, which only their owner can read. One has QEMU's stream of memory and devices,
// encrypted. The other, which is written last and removed first, has a line that states the format, a
// line with the SHA-256 of the rest, and then a Record as JSON. A VM sleeps there exactly while that file exists.
package saved

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
)

// The formats. The first has no Key, and a release that knows no other would take encrypted memory for damaged.
const (
	unencryptedFormat = "bellows sleep 1"
	format            = "bellows sleep 2"
)

// anyFormat matches the first line of what any release writes.
var anyFormat = regexp.MustCompile(`^bellows sleep [0-9]+$`)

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
	// Key is nil if the memory is not encrypted.
	Key *Key `json:"key,omitempty"`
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

// Store is a runner's directory.
type Store string

func (s Store) path(name string) string { return filepath.Join(string(s), name) }

// Exists reports whether a VM sleeps here.
func (s Store) Exists() bool {
	_, err := os.Lstat(s.path(runnerapi.SleepFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// Seal makes the VM sleep here. Its memory and its disks must be durable.
func (s Store) Seal(r Record) error {
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	line := format
	if r.Key == nil {
		line = unencryptedFormat
	}
	return atomicfile.Write(s.path(runnerapi.SleepFile),
		fmt.Appendf(nil, "%s\n%x\n%s", line, sha256.Sum256(body), body), 0o600)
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
	line, rest, _ := bytes.Cut(data, []byte("\n"))
	if string(line) != format && string(line) != unencryptedFormat {
		if !anyFormat.Match(line) {
			return r, Damage("its record does not begin with its format")
		}
		return r, fmt.Errorf("its format is %.40q, and this release reads up to %q", line, format)
	}
	sum, body, _ := bytes.Cut(rest, []byte("\n"))
	if string(sum) != fmt.Sprintf("%x", sha256.Sum256(body)) {
		return r, Damage("its record does not match its checksum")
	}
	err = json.Unmarshal(body, &r)
	if err == nil && r.VM.Asleep == nil {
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
