package repository

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/bellows-vm/bellows/internal/snapstore"
)

const (
	recordsDir = "snapshots/"
	indexesDir = "indexes/"
	dataDir    = "data/"
	leasesDir  = "leases/"
	// damagedSuffix names an empty object beside one that a reader found damaged.
	damagedSuffix = ".damaged"
)

var (
	recordFormat = snapstore.Format{Name: "bellows backup", Version: 1}
	indexFormat  = snapstore.Format{Name: "bellows backup index", Version: 1}
)

// series identifies the snapshots of one VM, which share objects with each other and with no others.
type series string

func (k masterKey) series(vm string) series {
	return series(hex.EncodeToString(k.derive("series", vm)[:16]))
}

func (s series) dataDir() string { return dataDir + string(s) + "/" }

// upload identifies one attempt to write a snapshot. Later ones sort later.
type upload string

func newUpload() upload {
	return upload(fmt.Sprintf("%016x%s", time.Now().UnixNano(), rand.Text()[:16]))
}

// ref identifies an index.
type ref struct {
	Series series `json:"series"`
	Upload upload `json:"upload"`
}

func (r ref) key() string { return indexesDir + string(r.Series) + "." + string(r.Upload) }

// record is a snapshot. Writing it is the commit.
type record struct {
	snapstore.Manifest
	Index ref `json:"index"`
}

// index lists the objects of a snapshot.
type index struct {
	Name string `json:"name"`
	// Parts leaves out the regions that are all zeros.
	Parts map[snapstore.PartName][]region `json:"parts"`
}

// region is the content of regionSize bytes of a part.
type region struct {
	Number int64 `json:"number"`
	// Digest is the hash of the blocks' hashes.
	Digest []byte  `json:"digest"`
	Table  blob    `json:"table"`
	Layers []layer `json:"layers"`
}

// blob is an object in a series' data directory. Its name is its upload, a dot and a serial number.
type blob struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

func uploadOf(blobName string) upload {
	id, _, _ := strings.Cut(blobName, ".")
	return upload(id)
}

// layer is the blocks of a region that one upload sent.
type layer struct {
	blob
	Blocks int `json:"blocks"`
}

func (r region) blobs() []blob {
	all := []blob{r.Table}
	for _, l := range r.Layers {
		all = append(all, l.blob)
	}
	return all
}

// repo is a repository whose key is known.
type repo struct {
	backend
	key masterKey
}

// read fails with a Corrupt that is also an fs.ErrNotExist if the object is missing.
func (r *repo) read(ctx context.Context, key string) ([]byte, error) {
	sealed, err := r.get(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %w", snapstore.Corrupt("object "+key+" is missing"), fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	return r.key.unseal(key, sealed)
}

// formatError is about an object that is authentic, and so was written by a later release.
type formatError struct{ error }

func decode(f snapstore.Format, data []byte, value any) error {
	if err := f.Decode(data, value); err != nil {
		return formatError{err}
	}
	return nil
}

// unreadable reports whether err is the fault of one object, and not of the backend.
func unreadable(err error) bool {
	_, newer := errors.AsType[formatError](err)
	return newer || snapstore.IsCorrupt(err)
}

func (r *repo) readRecord(ctx context.Context, name string) (rec record, err error) {
	data, err := r.read(ctx, recordsDir+name)
	if errors.Is(err, fs.ErrNotExist) {
		err = snapstore.ErrNotFound
	} else if err == nil {
		err = decode(recordFormat, data, &rec)
	}
	return rec, err
}

func (r *repo) readIndex(ctx context.Context, at ref) (x index, err error) {
	data, err := r.read(ctx, at.key())
	if err == nil {
		err = decode(indexFormat, data, &x)
	}
	return x, err
}

// stillNames fails with ErrNotFound unless the snapshot with that name exists and has that index.
func (r *repo) stillNames(ctx context.Context, name string, at ref) error {
	rec, err := r.readRecord(ctx, name)
	if err == nil && rec.Index != at {
		return snapstore.ErrNotFound
	}
	return err
}

// indexes returns the indexes of all series.
func (r *repo) indexes(ctx context.Context) (map[series][]upload, error) {
	objects, err := r.list(ctx, indexesDir)
	all := map[series][]upload{}
	for _, o := range objects {
		if s, id, found := strings.Cut(o.name, "."); found && s != "" {
			all[series(s)] = append(all[series(s)], upload(id))
		}
	}
	return all, err
}

// readBlob marks an object that is damaged, so that later backups send its blocks again.
func (r *repo) readBlob(ctx context.Context, s series, b blob) ([]byte, error) {
	key := s.dataDir() + b.Name
	plain, err := r.read(ctx, key)
	if snapstore.IsCorrupt(err) && !errors.Is(err, fs.ErrNotExist) {
		_ = r.put(ctx, key+damagedSuffix, nil)
	}
	return plain, err
}
