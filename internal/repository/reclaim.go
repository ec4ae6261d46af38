package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/bellows-vm/bellows/internal/snapstore"
)

// allSeries stands for the series of a snapshot whose record cannot be read.
const allSeries series = "all"

// reclaim removes a record or a lease, and then what nothing uses any more: in its series, and in those of processes
// that died. Its own lease protects nothing. If it fails, that lease expires, and a later call finishes the work.
func (r *repo) reclaim(ctx context.Context, s series, key string) error {
	own, err := r.acquire(ctx, claim{series: s, holder: newUpload()})
	if err != nil {
		return err
	}
	defer own.stop()
	if err := r.remove(ctx, key); err != nil {
		return err
	}
	if err := r.sweep(ctx, own.claim); err != nil {
		return fmt.Errorf("it is removed, but its space is not reclaimed yet: %w", err)
	}
	return own.release(ctx)
}

func (r *repo) sweep(ctx context.Context, own claim) error {
	_, expired, cutoff, err := r.leases(ctx, own)
	if err == nil {
		err = r.collect(ctx, own.series, own)
	}
	if err != nil {
		return err
	}
	// The rest is others' work, and a fault in it is no failure of the caller's.
	for _, c := range expired {
		if r.collect(ctx, c.series, own) == nil {
			_ = r.remove(ctx, c.key())
		}
	}
	unfinished, _ := r.list(ctx, unfinishedDir)
	for _, o := range unfinished {
		if o.modified.Before(cutoff) {
			_ = r.remove(ctx, unfinishedDir+o.name)
		}
	}
	return nil
}

func (r *repo) collect(ctx context.Context, s series, own claim) error {
	which := []series{s}
	if s == allSeries {
		indexes, err := r.indexes(ctx)
		if err != nil {
			return err
		}
		which = slices.Collect(maps.Keys(indexes))
	}
	for _, s := range which {
		garbage, err := r.garbage(ctx, s, own)
		for try := 0; try < 20 && errors.Is(err, errOvertaken); try++ {
			garbage, err = r.garbage(ctx, s, own)
		}
		if err == nil {
			err = inParallel(ctx, garbage, func(ctx context.Context, _ int, key string) error { return r.remove(ctx, key) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var errOvertaken = errors.New("another process removed an index")

// garbage returns the keys of a series that nothing uses, or ever will. It takes no lock, and relies on the order of
// its steps:
//
//  1. Only objects that exist now are candidates. Their writers took their leases earlier.
//  2. A writer that has no lease now has ended, so its record exists or never will.
//  3. An index that has no record can gain no user, because a user checks the record after it takes its lease.
//  4. So each of its users has a lease now, or has ended.
//  5. A writer that has ended has left an index of all that it shares.
func (r *repo) garbage(ctx context.Context, s series, own claim) (keys []string, err error) {
	blobs, err1 := r.list(ctx, s.dataDir())
	candidates, err2 := r.indexes(ctx)
	before, _, _, err3 := r.leases(ctx, own)
	if err := cmp.Or(err1, err2, err3); err != nil {
		return nil, err
	}
	dead := map[upload]bool{}
	for _, id := range candidates[s] {
		dead[id], err = r.unnamed(ctx, ref{s, id})
		if err != nil {
			return nil, err
		}
	}
	after, _, _, err1 := r.leases(ctx, own)
	current, err2 := r.indexes(ctx)
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	writing := map[upload]bool{}
	for _, c := range slices.Concat(before, after) {
		writing[c.holder], dead[c.holder], dead[c.uses] = true, false, false
	}
	used := map[string]bool{}
	for _, id := range current[s] {
		if dead[id] {
			keys = append(keys, ref{s, id}.key())
		} else if err := r.markUsed(ctx, ref{s, id}, used); errors.Is(err, fs.ErrNotExist) {
			return nil, errOvertaken
		} else if unreadable(err) {
			// It may use any of the objects, and be read after an upgrade or a repair.
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	for _, o := range blobs {
		if !used[strings.TrimSuffix(o.name, damagedSuffix)] && !writing[uploadOf(o.name)] {
			keys = append(keys, s.dataDir()+o.name)
		}
	}
	return keys, nil
}

func (r *repo) markUsed(ctx context.Context, at ref, used map[string]bool) error {
	x, err := r.readIndex(ctx, at)
	for _, regions := range x.Parts {
		for _, region := range regions {
			for _, b := range region.blobs() {
				used[b.Name] = true
			}
		}
	}
	return err
}

// unnamed reports whether it is certain that no snapshot has that index.
func (r *repo) unnamed(ctx context.Context, at ref) (bool, error) {
	x, err := r.readIndex(ctx, at)
	names := []string{x.Name}
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	} else if unreadable(err) {
		names, err = r.names(ctx)
	}
	if err != nil {
		return false, err
	}
	for _, name := range names {
		if err := r.stillNames(ctx, name, at); err == nil || unreadable(err) {
			return false, nil
		} else if !errors.Is(err, snapstore.ErrNotFound) {
			return false, err
		}
	}
	return true, nil
}
