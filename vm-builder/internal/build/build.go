// Package build decides whether a source needs converting, and delivers the result to the
// store or to a file.
package build

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/vm-builder/internal/convert"
	"github.com/bellows-vm/bellows/vm-builder/internal/progress"
	"github.com/bellows-vm/bellows/vm-builder/internal/scratch"
	"github.com/bellows-vm/bellows/vm-builder/internal/source"
	"github.com/bellows-vm/bellows/vm-builder/internal/store"
)

// Request says what to build.
type Request struct {
	Source   source.Ref
	Settings convert.Settings
	// Pull asks a registry what a reference stands for now, even if it was converted before.
	Pull     bool
	Progress progress.Reporter
	// Stored may be nil.
	Stored *Stored
}

// recipe is equal for requests that make the same disk of the same content. Records are filed
// under it, so its form is fixed.
func (r Request) recipe() string {
	text := fmt.Appendf(nil, "1 %q %d %#v", r.Source, r.Settings.Size, r.Settings.Overrides)
	if r.Settings.Spec != nil {
		text = fmt.Appendf(text, " %#v", *r.Settings.Spec)
	}
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// Named makes name stand for the result of r.
func Named(ctx context.Context, s *store.Store, name store.Name, r Request) (store.Record, error) {
	return r.refresh(ctx, s, name.Key(), string(name))
}

// Unnamed returns the result of r, which the store keeps for the next time. ref is the
// source as the user wrote it, who may have meant an image that was never built.
func Unnamed(ctx context.Context, s *store.Store, ref string, r Request) (store.Record, error) {
	key := store.RecipeKey(r.recipe())
	record, err := r.refresh(ctx, s, key, r.Source.String())
	if pull, ok := errors.AsType[*source.PullError](err); ok {
		if _, missing := s.Get(key); errors.Is(missing, store.ErrNotFound) {
			err = fmt.Errorf("the image %s is %w and %w: build it with `vm-builder --src SOURCE --dst %[1]s`",
				ref, missing, pull)
		}
	}
	return record, err
}

// refresh converts the source unless the record under key is its conversion already.
func (r Request) refresh(ctx context.Context, s *store.Store, key store.Key, name string) (store.Record, error) {
	s.Sweep(time.Now())
	old, err := s.Get(key)
	sameRecipe := err == nil && old.Recipe == r.recipe()
	current := sameRecipe && old.Revision >= convert.Revision
	if sameRecipe && r.Source.Remote() && !r.Pull && !r.takesStored() {
		if current {
			return old, nil
		}
		return r.renew(ctx, s, key, old)
	}
	snapshot, err := r.resolve(ctx)
	if err != nil {
		return store.Record{}, err
	}
	if current && old.SourceID == snapshot.ID {
		return old, nil
	}
	return r.put(ctx, s, key, store.Record{Name: name, Recipe: r.recipe(), SourceID: snapshot.ID}, snapshot)
}

// put converts a snapshot, and completes and files its record.
func (r Request) put(
	ctx context.Context, s *store.Store, key store.Key, record store.Record, from source.Snapshot,
) (store.Record, error) {
	work, err := scratch.New(s.TempDir())
	if err != nil {
		return store.Record{}, err
	}
	defer work.Remove()
	disk, err := r.convert(ctx, work, from)
	if err != nil {
		return store.Record{}, err
	}
	record.Config, record.Revision = disk.Config, convert.Revision
	record, err = s.Put(key, record, disk.Path)
	return record, work.Explain(err)
}

func (r Request) resolve(ctx context.Context) (source.Snapshot, error) {
	if r.takesStored() {
		return source.Snapshot{ID: r.Stored.Digest.String()}, nil
	}
	if r.Source.Remote() {
		r.Progress.Step("Looking up %s", r.Source)
	}
	snapshot, err := r.Source.Resolve(ctx)
	return snapshot, r.explain(ctx, r.explainUnused(err))
}

func (r Request) convert(ctx context.Context, work *scratch.Dir, from source.Snapshot) (convert.Disk, error) {
	if r.takesStored() {
		r.Progress.Step("Copying the stored image %s", r.Stored.Name)
		disk, err := r.Stored.copyTo(work)
		return disk, work.Explain(err)
	}
	disk, err := convert.Run(ctx, work.Path, from, r.Settings, r.Progress)
	return disk, r.explain(ctx, work.Explain(err))
}

// explain names the source, and drops errors that are only the echo of an interruption.
func (r Request) explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("the build was interrupted: %w", ctx.Err())
	case err != nil:
		return fmt.Errorf("%s: %w", r.Source, err)
	}
	return nil
}
