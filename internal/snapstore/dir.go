package snapstore

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/atomicfile"
)

// Dir is a Store on one host. A snapshot is the directory NAME, whose files are read-only:
//
//	manifest    a record of the Manifest and of each part's checksum
//	PART.img    a disk, raw and sparse
//	PART        any other part, encrypted with the host key
//
// Branches hard-link those files, so their data lasts as long as anything uses it. A snapshot that is being written or
// removed has a name that starts with a dot, and is locked by the process at work on it.
type Dir string

const (
	manifestFile = "manifest"
	hiddenPrefix = ".unfinished-"
)

var dirFormat = Format{"bellows snapshot", 1}

// record is the content of manifestFile.
type record struct {
	Manifest
	Files map[PartName]partFile `json:"files"`
}

// partFile has a Digest for a disk, and a Key and a Checksum for any other part.
type partFile struct {
	Stamp    Stamp    `json:"stamp"`
	Digest   uint64   `json:"xxh64,omitempty,string"`
	Key      *Key     `json:"key,omitempty"`
	Checksum Checksum `json:"checksum,omitzero"`
}

func (d Dir) path(name string) string { return filepath.Join(string(d), name) }

// Create implements Store.
func (d Dir) Create(_ context.Context, name, _ string) (Writer, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	if _, err := os.Lstat(d.path(name)); err == nil {
		return nil, Named(name, ErrExists)
	}
	staging, lock, err := d.createHidden()
	if err != nil {
		return nil, Named(name, err)
	}
	return &dirWriter{dir: d, name: name, staging: staging, lock: lock, files: map[PartName]partFile{}}, nil
}

// Open implements Store.
func (d Dir) Open(_ context.Context, name string) (Reader, error) {
	r, err := d.OpenLocal(name)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// OpenLocal is Open, with access to the snapshot's files. Remove waits until the reader is closed.
func (d Dir) OpenLocal(name string) (*Local, error) {
	lock, err := d.lock(name, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	r := &Local{name: name, dir: d.path(name), lock: lock}
	r.record, err = d.read(name)
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (d Dir) read(name string) (r record, err error) {
	data, err := os.ReadFile(filepath.Join(d.path(name), manifestFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = Corrupt("its manifest is missing")
	} else if err == nil {
		err = dirFormat.Decode(data, &r)
	}
	return r, Named(name, err)
}

// List implements Store.
func (d Dir) List(context.Context) (entries []Entry, err error) {
	d.RemoveUnfinished()
	all, err := os.ReadDir(string(d))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range all {
		if e.IsDir() && CheckName(e.Name()) == nil {
			r, err := d.read(e.Name())
			entries = append(entries, Entry{e.Name(), r.Manifest, err})
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Manifest.Created.Compare(b.Manifest.Created) })
	return entries, nil
}

// Remove implements Store.
func (d Dir) Remove(_ context.Context, name string) error {
	d.RemoveUnfinished()
	lock, err := d.lock(name, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	hidden := d.path(hiddenPrefix + rand.Text())
	err = os.Rename(d.path(name), hidden)
	if err == nil {
		err = errors.Join(atomicfile.SyncDir(string(d)), os.RemoveAll(hidden))
	}
	return Named(name, err)
}

// RemoveUnfinished removes what processes left behind that were killed while they wrote or removed a snapshot.
func (d Dir) RemoveUnfinished() {
	parent, err := lockDir(string(d), unix.LOCK_EX)
	if err != nil {
		return
	}
	defer parent.Close()
	names, _ := parent.Readdirnames(0)
	for _, name := range names {
		if !strings.HasPrefix(name, hiddenPrefix) {
			continue
		}
		if lock, err := lockDir(d.path(name), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			_ = os.RemoveAll(d.path(name))
			lock.Close()
		}
	}
}

// lock locks a snapshot, which may be removed while it waits.
func (d Dir) lock(name string, how int) (*os.File, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	lock, err := lockDir(d.path(name), how)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Named(name, ErrNotFound)
	} else if err != nil {
		return nil, Named(name, err)
	}
	locked, err1 := lock.Stat()
	named, err2 := os.Stat(d.path(name))
	if err1 != nil || err2 != nil || !os.SameFile(locked, named) {
		lock.Close()
		return nil, Named(name, ErrNotFound)
	}
	return lock, nil
}

func lockDir(dir string, how int) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
