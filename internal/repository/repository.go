// Package repository stores snapshots as backups, in a directory or an S3-compatible store: compressed, encrypted, and
// sharing the unchanged blocks with the VM's previous backup. docs/backups.md describes the format.
package repository

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// ErrNoRepository is wrapped by the error for a location to which no backup was ever sent.
var ErrNoRepository = errors.New("there is no repository")

// ErrWrongPassword is wrapped by the error for a repository that has another password.
var ErrWrongPassword = errors.New(PasswordSetting + " is not the password")

// parallelRequests hides a store's latency when objects are small.
const parallelRequests = 16

type store struct {
	backend       backend
	url, password string

	mu sync.Mutex
	// wrapper is the password, stretched with salt.
	wrapper cipher.AEAD
	salt    string
}

// New does no I/O. The first Create makes the repository, but not its bucket.
func New(c runnerapi.Repository) (snapstore.Store, error) {
	b, err := newBackend(c)
	if err != nil {
		return nil, err
	}
	return &store{backend: b, url: c.URL, password: c.Password}, nil
}

// Check fails unless a repository exists, and opens with those settings.
func Check(ctx context.Context, c runnerapi.Repository) error {
	b, err := newBackend(c)
	if err == nil {
		_, err = (&store{backend: b, url: c.URL, password: c.Password}).unlock(ctx)
	}
	return err
}

func (s *store) Create(ctx context.Context, name, vm string) (snapstore.Writer, error) {
	if err := snapstore.CheckName(name); err != nil {
		return nil, err
	}
	w, err := s.newWriter(ctx, name, vm)
	if err != nil {
		return nil, snapstore.Named(name, err)
	}
	return w, nil
}

func (s *store) Open(ctx context.Context, name string) (snapstore.Reader, error) {
	if err := snapstore.CheckName(name); err != nil {
		return nil, err
	}
	r, err := s.newReader(ctx, name)
	if err != nil {
		return nil, snapstore.Named(name, err)
	}
	return r, nil
}

func (s *store) List(ctx context.Context) (entries []snapstore.Entry, err error) {
	r, err := s.unlock(ctx)
	if err != nil {
		return nil, err
	}
	names, err := r.names(ctx)
	if err != nil {
		return nil, err
	}
	entries = make([]snapstore.Entry, len(names))
	err = inParallel(ctx, names, func(ctx context.Context, i int, name string) error {
		rec, err := r.readRecord(ctx, name)
		entries[i] = snapstore.Entry{Name: name, Manifest: rec.Manifest, Err: snapstore.Named(name, err)}
		if unreadable(err) || errors.Is(err, snapstore.ErrNotFound) {
			return nil
		}
		return entries[i].Err
	})
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e snapstore.Entry) bool { return errors.Is(e.Err, snapstore.ErrNotFound) })
	slices.SortStableFunc(entries, func(a, b snapstore.Entry) int {
		return a.Manifest.Created.Compare(b.Manifest.Created)
	})
	return entries, nil
}

func (r *repo) names(ctx context.Context) (names []string, err error) {
	objects, err := r.list(ctx, recordsDir)
	for _, o := range objects {
		if snapstore.CheckName(o.name) == nil {
			names = append(names, o.name)
		}
	}
	return names, err
}

func (s *store) Remove(ctx context.Context, name string) error {
	if err := snapstore.CheckName(name); err != nil {
		return err
	}
	r, err := s.unlock(ctx)
	if errors.Is(err, ErrNoRepository) {
		err = fmt.Errorf("%w: %w", snapstore.ErrNotFound, err)
	} else if err == nil {
		err = r.removeSnapshot(ctx, name)
	}
	return snapstore.Named(name, err)
}

func (r *repo) removeSnapshot(ctx context.Context, name string) error {
	rec, err := r.readRecord(ctx, name)
	if snapstore.IsCorrupt(err) {
		rec.Index.Series = allSeries
	} else if err != nil {
		return err
	}
	return r.reclaim(ctx, rec.Index.Series, recordsDir+name)
}

func inParallel[T any](ctx context.Context, items []T, do func(context.Context, int, T) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i, item := range items {
		if groupCtx.Err() == nil {
			group.Go(func() error { return do(groupCtx, i, item) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}
