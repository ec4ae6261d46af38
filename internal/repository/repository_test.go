package repository

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestPartsComeBackAsTheyWereWritten(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		ctx, s, name := t.Context(), open(t, c), strings.Repeat("n", 253)
		root := disk{regionSize - blockSize: noise(1, 2*snapstore.ExtentSize), 5 << 40: noise(2, blockSize)}
		memory := slices.Concat(noise(3, blockSize), make([]byte, blockSize), noise(4, 5))
		w, err := s.Create(ctx, name, "db")
		must(t, err)
		defer w.Close()
		must(t, w.Write(ctx, snapstore.RootPart, 6<<40, root.extents))
		must(t, w.Write(ctx, snapstore.MemoryPart, 0, snapstore.StreamExtents(bytes.NewReader(memory))))
		must(t, w.Write(ctx, snapstore.VolumePart("empty"), 100, disk{}.extents))
		if got := names(t, s); got != nil {
			t.Fatalf("before its commit, the list has %v", got)
		}
		must(t, w.Commit(ctx, &snapstore.Manifest{ID: "id"}))

		r, err := open(t, c).Open(ctx, name)
		must(t, err)
		defer r.Close()
		want := []snapstore.Part{
			{Name: snapstore.RootPart, Size: 6 << 40, Data: 2*snapstore.ExtentSize + blockSize},
			{Name: snapstore.MemoryPart, Size: 2*blockSize + 5, Data: blockSize + 5},
			{Name: snapstore.VolumePart("empty"), Size: 100},
		}
		if m := r.Manifest(); m.ID != "id" || !slices.Equal(m.Parts, want) {
			t.Errorf("the manifest is %+v", m)
		}
		must(t, compare(ctx, r, root))
		if !bytes.Equal(readAll(t, r, snapstore.MemoryPart), memory) ||
			!bytes.Equal(readAll(t, r, snapstore.VolumePart("empty")), make([]byte, 100)) {
			t.Error("a part has changed")
		}
		for _, err := range r.Read(ctx, snapstore.RootPart) {
			must(t, err)
			break
		}
	})
}

func TestANameIsTakenOnce(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		ctx, s := t.Context(), open(t, c)
		late, err := s.Create(ctx, "a", "db")
		must(t, err)
		save(t, s, "a", twoRegions(1))
		_, atCommit := finish(ctx, late, twoRegions(2))
		late.Close()
		_, atCreate := s.Create(ctx, "a", "db")
		if !errors.Is(atCommit, snapstore.ErrExists) || !errors.Is(atCreate, snapstore.ErrExists) {
			t.Errorf("Commit: %v; Create: %v", atCommit, atCreate)
		}
		must(t, load(ctx, s, "a", twoRegions(1)))
		must(t, s.Remove(ctx, "a"))
		wantContents(t, s, nil)
		for _, err := range []error{s.Remove(ctx, "a"), load(ctx, s, "a", nil)} {
			if !errors.Is(err, snapstore.ErrNotFound) {
				t.Errorf("after removal: %v", err)
			}
		}
		wantError(t, s.Remove(ctx, "../key"), "not a valid snapshot name")
	})
}

func TestOnePercentOfScatteredPagesSendsUnderThree(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		const page = 8192
		var sent atomic.Int64
		s := watch(open(t, c), func(_, _ string, size int) error {
			sent.Add(int64(size))
			return nil
		})
		data := noise(1, 2*regionSize)
		save(t, s, "full", disk{0: data})
		pages := len(data) / page
		for i, number := range rand.New(rand.NewPCG(1, 1)).Perm(pages - 1)[:pages/100+1] {
			// ext4 aligns a page only to its own 4 KiB blocks.
			copy(data[number*page+blockSize:], noise(byte(2+i), page))
		}
		sent.Store(0)
		stored := save(t, s, "changed", disk{0: data})
		percent := 100 * float64(sent.Load()) / float64(len(data))
		t.Logf("sent %.2f%%", percent)
		if percent < 1 || percent > 1.6 || units.Bytes(sent.Load())-stored > units.KiB {
			t.Errorf("sent %d bytes, or %.2f%%, and reported %d", sent.Load(), percent, stored)
		}
		if stored := save(t, s, "unchanged", disk{0: data}); stored > units.KiB {
			t.Errorf("with no change it sent %d bytes", stored)
		}
		must(t, s.Remove(t.Context(), "full"))
		must(t, load(t.Context(), s, "changed", disk{0: data}))
	})
}

func TestObjectsAreCompressedAndShowNothing(t *testing.T) {
	t.Parallel()
	s := open(t, inDirectory(t))
	secret := noise(1, 64)
	if stored := save(t, s, "a", disk{0: bytes.Repeat(secret, 1<<14)}); stored > 8*units.KiB {
		t.Errorf("1 MiB that repeats took %d bytes", stored)
	}
	for key := range contents(t, s) {
		data, err := s.backend.get(t.Context(), key)
		must(t, err)
		if _, err := decoder().DecodeAll(data, nil); err == nil || bytes.Contains(data, secret[:8]) {
			t.Errorf("%s is not encrypted", key)
		}
	}
}

// everyUse returns the errors of Open, List and Remove.
func everyUse(t *testing.T, s *store) []error {
	_, err := s.List(t.Context())
	return []error{load(t.Context(), s, "a", nil), err, s.Remove(t.Context(), "a")}
}

func TestAMistypedRepositoryIsNotAnEmptyOne(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		for _, err := range everyUse(t, open(t, c)) {
			if !errors.Is(err, ErrNoRepository) || !strings.Contains(err.Error(), c.URL) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestWithoutTheRightKeyNothingChanges(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		ctx, s := t.Context(), open(t, c)
		save(t, s, "a", twoRegions(1))
		before := contents(t, s)
		refuses := func(s *store, text string) {
			t.Helper()
			_, err := s.Create(ctx, "b", "db")
			for _, err := range append(everyUse(t, s), err) {
				wantError(t, err, text)
			}
		}
		c.Password += "?"
		refuses(open(t, c), "is not the password of repository "+c.URL)

		key, err := s.backend.get(ctx, keyObject)
		must(t, err)
		must(t, s.backend.put(ctx, keyObject, key[:len(key)-1]))
		refuses(s, "cannot read the key")
		must(t, s.backend.put(ctx, keyObject, bytes.Replace(key, []byte("repository 1"), []byte("repository 2"), 1)))
		refuses(s, "upgrade Bellows")
		must(t, s.backend.remove(ctx, keyObject))
		refuses(s, "put it back")

		must(t, s.backend.put(ctx, keyObject, key))
		wantContents(t, s, before)
		must(t, load(ctx, s, "a", twoRegions(1)))
	})
}

func TestABackupFailsIfTheKeyIsReplacedUnderIt(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), open(t, inDirectory(t))
	w, err := s.Create(ctx, "a", "db")
	must(t, err)
	defer w.Close()
	must(t, os.RemoveAll(s.url))
	save(t, s, "b", twoRegions(1))
	_, err = finish(ctx, w, twoRegions(1))
	wantError(t, err, `"a"`, "was replaced")
}

func TestAFailedPartIsNeverCommitted(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), open(t, inDirectory(t))
	for text, last := range map[string]error{"unreadable": errors.New("unreadable"), "out of order": nil} {
		w, err := s.Create(ctx, "a", "db")
		must(t, err)
		wantError(t, w.Write(ctx, snapstore.RootPart, 0, func(yield func(snapstore.Extent, error) bool) {
			twoRegions(1).extents(yield)
			yield(snapstore.Extent{Data: noise(1, blockSize)}, last)
		}), text)
		wantError(t, w.Commit(ctx, &snapstore.Manifest{}), text)
		w.Close()
		wantContents(t, s, nil)
	}
}

func TestListIsOldestFirst(t *testing.T) {
	t.Parallel()
	s := open(t, inDirectory(t))
	var want []string
	for i := range 3 {
		want = append(want, fmt.Sprint(9-i))
		save(t, s, want[i], nil)
	}
	if got := names(t, s); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
