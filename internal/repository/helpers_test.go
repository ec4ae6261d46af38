package repository

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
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

// backends gains S3 with the build tag e2e, because Debian has no server for it.
var backends = map[string]func(*testing.T) runnerapi.Repository{"directory": inDirectory}

// onEach runs a test on a new repository in each backend.
func onEach(t *testing.T, test func(*testing.T, runnerapi.Repository)) {
	t.Parallel()
	for name, create := range backends {
		t.Run(name, func(t *testing.T) { test(t, create(t)) })
	}
}

// contents returns the size of every object but the key. The tests have the VMs db and other.
func contents(t failer, s *store) map[string]int64 {
	t.Helper()
	r, err := s.unlock(t.Context())
	must(t, err)
	sizes := map[string]int64{}
	for _, dir := range []string{recordsDir, indexesDir, leasesDir, unfinishedDir,
		r.key.series("db").dataDir(), r.key.series("other").dataDir()} {
		objects, err := r.list(t.Context(), dir)
		must(t, err)
		for _, o := range objects {
			sizes[dir+o.name] = o.size
		}
	}
	return sizes
}

func wantContents(t failer, s *store, want map[string]int64) {
	t.Helper()
	if got := contents(t, s); !maps.Equal(got, want) {
		t.Fatalf("the repository has %v, want %v", got, want)
	}
}

func names(t failer, s *store) (names []string) {
	t.Helper()
	entries, err := s.List(t.Context())
	must(t, err)
	for _, e := range entries {
		names = append(names, e.Name)
	}
	return names
}

func wantError(t failer, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("got error %v, want one with %q", err, text)
		}
	}
}

// watched calls before ahead of each operation, which fails if that does.
type watched struct {
	backend
	before func(operation, key string, size int) error
}

func watch(s *store, before func(operation, key string, size int) error) *store {
	return &store{
		backend: watched{s.backend, before}, url: s.url, password: s.password, wrapper: s.wrapper, salt: s.salt,
	}
}

func (w watched) get(ctx context.Context, key string) ([]byte, error) {
	if err := w.before("get", key, 0); err != nil {
		return nil, err
	}
	return w.backend.get(ctx, key)
}

func (w watched) put(ctx context.Context, key string, data []byte) error {
	if err := w.before("put", key, len(data)); err != nil {
		return err
	}
	return w.backend.put(ctx, key, data)
}

func (w watched) putNew(ctx context.Context, key string, data []byte) error {
	if err := w.before("put", key, len(data)); err != nil {
		return err
	}
	return w.backend.putNew(ctx, key, data)
}

func (w watched) remove(ctx context.Context, key string) error {
	if err := w.before("remove", key, 0); err != nil {
		return err
	}
	return w.backend.remove(ctx, key)
}

func (w watched) list(ctx context.Context, prefix string) ([]object, error) {
	if err := w.before("list", prefix, 0); err != nil {
		return nil, err
	}
	return w.backend.list(ctx, prefix)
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
