package repository

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/bellows-vm/bellows/internal/snapstore"
)

type reader struct {
	repo   *repo
	name   string
	record record
	index  index
	// lease is nil if the repository may only be read.
	lease *lease
}

func (s *store) newReader(ctx context.Context, name string) (_ *reader, err error) {
	r := &reader{name: name}
	r.repo, err = s.unlock(ctx)
	if err == nil {
		r.record, err = r.repo.readRecord(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	at := r.record.Index
	r.lease, _ = r.repo.acquire(ctx, claim{at.Series, newUpload(), at.Upload})
	err = r.repo.stillNames(ctx, name, at)
	if err == nil {
		r.index, err = r.repo.readIndex(ctx, at)
	}
	if err != nil {
		r.Close()
		return nil, r.unlessRemoved(ctx, err)
	}
	return r, nil
}

// unlessRemoved keeps a reader that has no lease from taking a removal for damage.
func (r *reader) unlessRemoved(ctx context.Context, err error) error {
	if snapstore.IsCorrupt(err) && errors.Is(r.repo.stillNames(ctx, r.name, r.record.Index), snapstore.ErrNotFound) {
		return fmt.Errorf("%w any more", snapstore.ErrNotFound)
	}
	return err
}

func (r *reader) Manifest() snapstore.Manifest { return r.record.Manifest }

// Close also reclaims the snapshot, if that was removed meanwhile.
func (r *reader) Close() {
	if r.lease == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if r.lease.release(ctx) == nil && errors.Is(r.repo.stillNames(ctx, r.name, r.record.Index), snapstore.ErrNotFound) {
		_ = r.repo.reclaim(ctx, r.lease.series, r.lease.key())
	}
	r.lease = nil
}

func (r *reader) Read(ctx context.Context, name snapstore.PartName) snapstore.Extents {
	return func(yield func(snapstore.Extent, error) bool) {
		if err := r.read(ctx, name, func(e snapstore.Extent) bool { return yield(e, nil) }); err != nil {
			yield(snapstore.Extent{}, snapstore.Named(r.name, r.unlessRemoved(ctx, err)))
		}
	}
}

// read fetches one region ahead.
func (r *reader) read(ctx context.Context, name snapstore.PartName, yield func(snapstore.Extent) bool) error {
	part, found := r.record.Part(name)
	if !found {
		return snapstore.Corrupt(fmt.Sprintf("it has no part %s", name))
	}
	var fetching sync.WaitGroup
	defer fetching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var err error
	regions := make(chan *fetched)
	fetching.Go(func() {
		defer close(regions)
		err = r.fetchAll(ctx, r.index.Parts[name], regions)
	})
	buf := make([]byte, 0, snapstore.ExtentSize)
	for f := range regions {
		if !f.extents(buf, int64(part.Size), yield) {
			return nil
		}
	}
	return err
}

func (r *reader) fetchAll(ctx context.Context, regions []region, to chan<- *fetched) error {
	for _, region := range regions {
		f, err := r.fetch(ctx, region)
		if err != nil {
			return err
		}
		select {
		case to <- f:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// fetched is the verified content of a region.
type fetched struct {
	offset int64
	table  *table
	layers [][]byte
}

func (r *reader) fetch(ctx context.Context, region region) (*fetched, error) {
	blobs := region.blobs()
	plain := make([][]byte, len(blobs))
	err := inParallel(ctx, blobs, func(ctx context.Context, i int, b blob) (err error) {
		plain[i], err = r.repo.readBlob(ctx, r.record.Index.Series, b)
		return err
	})
	if err != nil {
		return nil, err
	}
	f := &fetched{offset: region.Number * regionSize, layers: plain[1:]}
	for i, l := range region.Layers {
		if len(f.layers[i]) != l.Blocks*blockSize {
			return nil, snapstore.Corrupt(fmt.Sprintf("object %s does not match its index", l.Name))
		}
	}
	f.table, err = decodeTable(plain[0], region.Layers)
	return f, err
}

// extents joins adjacent blocks in buf, and cuts the last at the part's size.
func (f *fetched) extents(buf []byte, size int64, yield func(snapstore.Extent) bool) bool {
	for i, e := range f.table {
		if e.layer == 0 {
			continue
		}
		buf = append(buf, f.layers[e.layer-1][int(e.slot)*blockSize:][:blockSize]...)
		if len(buf) < cap(buf) && i+1 < regionBlocks && f.table[i+1].layer > 0 {
			continue
		}
		start := f.offset + int64((i+1)*blockSize-len(buf))
		if start < size && !yield(snapstore.Extent{Offset: start, Data: buf[:min(int64(len(buf)), size-start)]}) {
			return false
		}
		buf = buf[:0]
	}
	return true
}
