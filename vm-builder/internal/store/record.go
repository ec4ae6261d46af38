package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	"github.com/bellows-vm/bellows/proto/vmimage"
)

// ErrNotFound means that the store has no such image.
var ErrNotFound = errors.New("not in the local store")

// Record describes an image.
type Record struct {
	// Name is for people. It is the source, for an image that has no name.
	Name   string         `json:"name"`
	Digest v1.Hash        `json:"digest"`
	Config vmimage.Config `json:"config"`
	// Recipe identifies the source and the settings, and SourceID what the source held.
	Recipe   string `json:"recipe"`
	SourceID string `json:"sourceID"`
	// Revision is that of the conversion. Zero is the first.
	Revision int `json:"revision,omitempty"`
}

// DiskPath returns the file that holds a record's disk.
func (s *Store) DiskPath(r Record) string { return s.path(disksDir, r.Digest.Hex+".qcow2") }

// Get returns the record under key. One whose disk was deleted counts as not found.
func (s *Store) Get(key Key) (Record, error) {
	r, err := s.read(key.file())
	if err == nil {
		_, err = os.Stat(s.DiskPath(r))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return Record{}, ErrNotFound
	}
	return r, err
}

func (s *Store) read(file string) (Record, error) {
	path := s.path(recordsDir, file)
	data, err := os.ReadFile(path)
	if err != nil {
		return Record{}, err
	}
	var r Record
	if err := json.Unmarshal(data, &r); err != nil {
		return Record{}, fmt.Errorf("%s is damaged (%w): build the image again, or delete that file", path, err)
	}
	return r, nil
}

// Put moves disk, a file under TempDir, into the store and files r under key. It returns r
// with its Digest.
func (s *Store) Put(key Key, r Record, disk string) (_ Record, err error) {
	r.Digest, err = seal(disk)
	if err != nil {
		return Record{}, err
	}
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return Record{}, err
	}
	return r, s.locked(func() error {
		// A disk that is there already stays, so that all its VMs share one inode.
		if err := os.Link(disk, s.DiskPath(r)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := atomicfile.SyncDir(s.path(disksDir)); err != nil {
			return err
		}
		if old, err := s.Get(key); err == nil && old.Digest != r.Digest {
			if err := s.startGrace(old, time.Now()); err != nil {
				return err
			}
		}
		return atomicfile.Write(s.path(recordsDir, key.file()), append(data, '\n'), 0o600)
	})
}

// seal makes a disk read-only and durable, and returns its digest.
func seal(disk string) (v1.Hash, error) {
	f, err := os.Open(disk)
	if err != nil {
		return v1.Hash{}, err
	}
	defer f.Close()
	// One waits for the device and the other for the CPU.
	synced := make(chan error)
	go func() { synced <- errors.Join(f.Chmod(0o444), f.Sync()) }()
	digest, _, err := v1.SHA256(f)
	return digest, errors.Join(err, <-synced)
}
