package repository

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
	Context() context.Context
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func open(t failer, c runnerapi.Repository) *store {
	t.Helper()
	s, err := New(c)
	must(t, err)
	return s.(*store)
}

func inDirectory(t *testing.T) runnerapi.Repository {
	return runnerapi.Repository{URL: t.TempDir() + "/repository", Password: "password"}
}

// noise does not compress.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// disk is sparse: it has pieces of data by their offsets.
type disk map[int64][]byte

func (d disk) extents(yield func(snapstore.Extent, error) bool) {
	for _, offset := range slices.Sorted(maps.Keys(d)) {
		if !yield(snapstore.Extent{Offset: offset, Data: d[offset]}, nil) {
			return
		}
	}
}

// twoRegions has a few blocks in each of two regions. The first is the same for every version.
func twoRegions(version byte) disk {
	return disk{0: noise(0, 3*blockSize), regionSize: noise(0, 3*blockSize), regionSize + 3*blockSize: noise(version, 100)}
}

func finish(ctx context.Context, w snapstore.Writer, d disk) (snapstore.Manifest, error) {
	m := snapstore.Manifest{ID: "id", Created: time.Now(), VM: []byte(`{"kind":"VirtualMachine"}`)}
	if err := w.Write(ctx, snapstore.RootPart, 0, d.extents); err != nil {
		return m, err
	}
	err := w.Commit(ctx, &m)
	return m, err
}

func trySave(ctx context.Context, s *store, name, vm string, d disk) (snapstore.Manifest, error) {
	w, err := s.Create(ctx, name, vm)
	if err != nil {
		return snapstore.Manifest{}, err
	}
	defer w.Close()
	return finish(ctx, w, d)
}

// save backs up the VM db, and returns what that added.
func save(t failer, s *store, name string, d disk) units.Bytes {
	t.Helper()
	m, err := trySave(t.Context(), s, name, "db", d)
	must(t, err)
	return m.Stored
}

var errDiffers = errors.New("the snapshot differs from what was saved")

func blocksOf(content snapstore.Extents) (disk, error) {
	blocks := disk{}
	for e, err := range snapstore.NonZero(content) {
		if err != nil {
			return nil, err
		}
		for block := range slices.Chunk(e.Data, blockSize) {
			blocks[e.Offset] = bytes.Clone(block)
			e.Offset += blockSize
		}
	}
	return blocks, nil
}

func compare(ctx context.Context, r snapstore.Reader, want disk) error {
	got, err := blocksOf(r.Read(ctx, snapstore.RootPart))
	if err != nil {
		return err
	}
	want, _ = blocksOf(want.extents)
	if !maps.EqualFunc(got, want, bytes.Equal) {
		return errDiffers
	}
	return nil
}

func load(ctx context.Context, s *store, name string, want disk) error {
	r, err := s.Open(ctx, name)
	if err != nil {
		return err
	}
	defer r.Close()
	return compare(ctx, r, want)
}

func readAll(t failer, r snapstore.Reader, name snapstore.PartName) []byte {
	t.Helper()
	part, _ := r.Manifest().Part(name)
	stream := snapstore.Stream(r.Read(t.Context(), name), part.Size)
	defer stream.Close()
	data, err := io.ReadAll(stream)
	must(t, err)
	return data
}
