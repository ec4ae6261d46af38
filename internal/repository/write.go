package repository

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/units"
)

// parallelUploads bounds a writer's memory, to that many regions and two more.
const parallelUploads = 3

type writer struct {
	store *store
	repo  *repo
	lease *lease
	// parent is the index of the VM's latest snapshot, and sizes has its series' objects that are not known to be
	// damaged.
	parent index
	sizes  map[string]int64

	index  index
	parts  []snapstore.Part
	blobs  int
	stored units.Bytes
	// failed keeps a snapshot that lacks a part from being committed.
	failed error
	closed bool
}

func (s *store) newWriter(ctx context.Context, name, vm string) (*writer, error) {
	r, err := s.unlockOrCreate(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := r.get(ctx, recordsDir+name); !errors.Is(err, fs.ErrNotExist) {
		return nil, cmp.Or(err, snapstore.ErrExists)
	}
	w := &writer{store: s, repo: r, index: index{name, map[snapstore.PartName][]region{}}}
	err = w.chooseParent(ctx, r.key.series(vm))
	if err == nil {
		err = w.listBlobs(ctx)
	}
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// chooseParent takes a lease that protects the latest snapshot that can be read, if there is one.
func (w *writer) chooseParent(ctx context.Context, s series) error {
	indexes, err := w.repo.indexes(ctx)
	if err != nil {
		return err
	}
	for _, id := range slices.Backward(slices.Sorted(slices.Values(indexes[s]))) {
		w.lease, err = w.repo.acquire(ctx, claim{s, newUpload(), id})
		if err != nil {
			return err
		}
		parent, err := w.repo.readIndex(ctx, ref{s, id})
		if err == nil {
			err = w.repo.stillNames(ctx, parent.Name, ref{s, id})
		}
		if !unreadable(err) && !errors.Is(err, snapstore.ErrNotFound) {
			w.parent = parent
			return err
		}
		if err := w.lease.release(ctx); err != nil {
			return err
		}
	}
	w.lease, err = w.repo.acquire(ctx, claim{series: s, holder: newUpload()})
	return err
}

func (w *writer) listBlobs(ctx context.Context) error {
	objects, err := w.repo.list(ctx, w.lease.series.dataDir())
	w.sizes = map[string]int64{}
	for _, o := range objects {
		w.sizes[o.name] = o.size
	}
	for _, o := range objects {
		if name, damaged := strings.CutSuffix(o.name, damagedSuffix); damaged {
			delete(w.sizes, name)
		}
	}
	return err
}

func (w *writer) intact(b blob) bool { return w.sizes[b.Name] == b.Size }

func (w *writer) Write(ctx context.Context, name snapstore.PartName, size units.Bytes, from snapstore.Extents) error {
	uploads, ctx := errgroup.WithContext(ctx)
	uploads.SetLimit(parallelUploads)
	p := &partWriter{writer: w, part: snapstore.Part{Name: name, Size: size}, uploads: uploads}
	err := p.write(ctx, from)
	err = cmp.Or(uploads.Wait(), err)
	w.parts, w.failed = append(w.parts, p.part), cmp.Or(w.failed, err)
	return err
}

type partWriter struct {
	*writer
	part    snapstore.Part
	uploads *errgroup.Group
}

func (p *partWriter) write(ctx context.Context, content snapstore.Extents) error {
	data, number, end := make([]byte, regionSize), int64(0), int64(0)
	for e, err := range content {
		if err := cmp.Or(err, context.Cause(ctx)); err != nil {
			return err
		} else if len(e.Data) > 0 && e.Offset < end {
			return fmt.Errorf("the extents of %s are out of order at offset %d", p.part.Name, e.Offset)
		}
		for len(e.Data) > 0 {
			if e.Offset/regionSize != number {
				if err := p.addRegion(ctx, number, data); err != nil {
					return err
				}
				clear(data)
				number = e.Offset / regionSize
			}
			n := copy(data[e.Offset%regionSize:], e.Data)
			e.Offset, e.Data = e.Offset+int64(n), e.Data[n:]
			end = e.Offset
			p.part.Size = max(p.part.Size, units.Bytes(end))
		}
	}
	return p.addRegion(ctx, number, data)
}

// addRegion sends the blocks that the parent lacks. It overwrites data.
func (p *partWriter) addRegion(ctx context.Context, number int64, data []byte) error {
	t, digest := p.repo.key.hashBlocks(data)
	if digest == nil {
		return nil
	}
	for i, e := range t {
		if e != (entry{}) {
			p.part.Data += min(blockSize, p.part.Size-units.Bytes(number*regionSize)-units.Bytes(i*blockSize))
		}
	}
	r := p.parentRegion(number)
	if !bytes.Equal(digest, r.Digest) || slices.ContainsFunc(r.blobs(), func(b blob) bool { return !p.intact(b) }) {
		old, err := p.parentTable(ctx, r)
		if err != nil {
			return err
		}
		layers, send := t.place(old, r.Layers, p.intact)
		for slot, i := range send {
			copy(data[slot*blockSize:], data[i*blockSize:][:blockSize])
		}
		if len(send) > 0 {
			layers = append(layers, layer{p.send(ctx, data[:len(send)*blockSize]), len(send)})
		}
		r = region{number, digest, p.send(ctx, t.encode()), layers}
	}
	p.index.Parts[p.part.Name] = append(p.index.Parts[p.part.Name], r)
	return p.lease.check()
}

func (p *partWriter) parentRegion(number int64) region {
	regions := p.parent.Parts[p.part.Name]
	i, found := slices.BinarySearchFunc(regions, number, func(r region, n int64) int { return cmp.Compare(r.Number, n) })
	if !found {
		return region{}
	}
	return regions[i]
}

// parentTable is empty if the parent's cannot be used, so that all of the region is sent.
func (p *partWriter) parentTable(ctx context.Context, r region) (*table, error) {
	if r.Digest == nil {
		return &table{}, nil
	}
	data, err := p.repo.readBlob(ctx, p.lease.series, r.Table)
	if snapstore.IsCorrupt(err) {
		return &table{}, nil
	} else if err != nil {
		return nil, err
	}
	return decodeTable(data, r.Layers)
}

func (p *partWriter) send(ctx context.Context, plain []byte) blob {
	p.blobs++
	name := fmt.Sprintf("%s.%d", p.lease.holder, p.blobs)
	key := p.lease.series.dataDir() + name
	sealed := p.repo.key.seal(key, plain)
	p.stored += units.Bytes(len(sealed))
	p.uploads.Go(func() error { return p.repo.put(ctx, key, sealed) })
	return blob{name, int64(len(sealed))}
}

func (w *writer) Commit(ctx context.Context, m *snapstore.Manifest) error {
	return snapstore.Named(w.index.Name, w.commit(ctx, m))
}

func (w *writer) commit(ctx context.Context, m *snapstore.Manifest) error {
	at, key := ref{w.lease.series, w.lease.holder}, recordsDir+w.index.Name
	data, err := indexFormat.Encode(w.index)
	if err := cmp.Or(w.failed, err); err != nil {
		return err
	}
	data = w.repo.key.seal(at.key(), data)
	if err := w.repo.put(ctx, at.key(), data); err != nil {
		return err
	}
	m.Parts, m.Stored = w.parts, w.stored+units.Bytes(len(data))
	data, err = recordFormat.Encode(record{*m, at})
	if err := cmp.Or(err, w.checkKey(ctx), w.lease.check()); err != nil {
		return err
	}
	err = w.repo.putNew(ctx, key, w.repo.key.seal(key, data))
	if errors.Is(err, fs.ErrExist) {
		err = w.repo.stillNames(ctx, w.index.Name, at)
	} else if err != nil {
		// The record may yet arrive, and must then find its data. So the lease is left to expire.
		w.lease.stop()
		w.closed = true
	}
	if errors.Is(err, snapstore.ErrNotFound) || unreadable(err) {
		return snapstore.ErrExists
	} else if err == nil && w.lease.check() != nil {
		return errors.Join(errLeaseLost, w.repo.remove(ctx, key))
	}
	return err
}

// checkKey notices a repository that was deleted, or a second key in a store that has no conditional writes.
func (w *writer) checkKey(ctx context.Context) error {
	current, err := w.store.unlock(ctx)
	if err == nil && !bytes.Equal(current.key, w.repo.key) {
		return fmt.Errorf("the key of repository %s was replaced during the backup: try again", w.store.url)
	}
	return err
}

// Close also reclaims the parent, if that was removed meanwhile.
func (w *writer) Close() {
	if w.lease == nil || w.closed {
		return
	}
	w.closed = true
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	w.lease.stop()
	_ = w.repo.reclaim(ctx, w.lease.series, w.lease.key())
}
