package repository

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// damages return nil for an object that is lost.
var damages = map[string]func(data, another []byte) []byte{
	"changed": func(data, _ []byte) []byte {
		data = bytes.Clone(data)
		data[len(data)/2] ^= 1
		return data
	},
	"truncated": func(data, _ []byte) []byte { return data[:len(data)-1] },
	"empty":     func(data, _ []byte) []byte { return data[:0] },
	"swapped":   func(_, another []byte) []byte { return another },
	"missing":   func(_, _ []byte) []byte { return nil },
}

func sortedKeys(t *testing.T, s *store, prefix string) []string {
	keys := slices.Sorted(maps.Keys(contents(t, s)))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

func get(t *testing.T, s *store, key string) []byte {
	data, err := s.backend.get(t.Context(), key)
	must(t, err)
	return data
}

func replace(t *testing.T, s *store, key string, data []byte) {
	if data == nil {
		must(t, s.backend.remove(t.Context(), key))
	} else {
		must(t, s.backend.put(t.Context(), key, data))
	}
}

func TestDamageToAnyObjectIsRefusedByName(t *testing.T) {
	onEach(t, func(t *testing.T, c runnerapi.Repository) {
		s := open(t, c)
		// The two layers have the same content, so only where they are stored tells them apart.
		d := disk{0: noise(1, blockSize), regionSize: noise(1, blockSize)}
		save(t, s, "a", d)
		keys := sortedKeys(t, s, "")
		if len(keys) != 6 {
			t.Fatalf("the objects are %v", keys)
		}
		for i, key := range keys {
			data, another := get(t, s, key), get(t, s, keys[(i+2)%4])
			for how, damage := range damages {
				replace(t, s, key, damage(data, another))
				want := `snapshot "a" is damaged: object ` + key
				if key == recordsDir+"a" && how == "missing" {
					want = `snapshot "a" does not exist`
				}
				wantError(t, load(t.Context(), s, "a", d), want)
			}
			replace(t, s, key, data)
			must(t, load(t.Context(), s, "a", d))
		}
	})
}

func TestALaterBackupDoesNotInheritDamage(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), open(t, inDirectory(t))
	for _, how := range []string{"changed", "truncated", "missing"} {
		for i := range 6 {
			save(t, s, "a", twoRegions(1))
			key := sortedKeys(t, s, "")[i]
			replace(t, s, key, damages[how](get(t, s, key), nil))
			if how == "changed" {
				// Only a reader can find this.
				wantError(t, load(ctx, s, "a", twoRegions(1)), "damaged")
			}
			save(t, s, "b", twoRegions(2))
			must(t, load(ctx, s, "b", twoRegions(2)))
			for _, name := range names(t, s) {
				must(t, s.Remove(ctx, name))
			}
			wantContents(t, s, nil)
		}
	}
}

func TestASnapshotThatCannotBeReadKeepsItsData(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), open(t, inDirectory(t))
	for _, dir := range []string{recordsDir, indexesDir} {
		save(t, s, "a", twoRegions(1))
		key := sortedKeys(t, s, dir)[0]
		data := get(t, s, key)
		save(t, s, "b", twoRegions(2))
		replace(t, s, key, data[1:])
		must(t, s.Remove(ctx, "b"))
		entries, err := s.List(ctx)
		if err != nil || len(entries) != 1 || snapstore.IsCorrupt(entries[0].Err) != (dir == recordsDir) {
			t.Errorf("with a damaged %s the list is %v, %v", key, entries, err)
		}
		replace(t, s, key, data)
		must(t, load(ctx, s, "a", twoRegions(1)))

		replace(t, s, key, data[1:])
		must(t, s.Remove(ctx, "a"))
		wantContents(t, s, nil)
	}
}

func TestANewerSnapshotIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), open(t, inDirectory(t))
	save(t, s, "a", twoRegions(1))
	r, err := s.unlock(ctx)
	must(t, err)
	for _, dir := range []string{recordsDir, indexesDir} {
		key := sortedKeys(t, s, dir)[0]
		plain, err := r.read(ctx, key)
		must(t, err)
		replace(t, s, key, r.key.seal(key, bytes.Replace(plain, []byte(" 1\n"), []byte(" 2\n"), 1)))
		err = load(ctx, s, "a", nil)
		wantError(t, err, `snapshot "a"`, "upgrade Bellows")
		if snapstore.IsCorrupt(err) {
			t.Errorf("it counts as damaged: %v", err)
		}
		// After a downgrade, backups and their retention go on.
		save(t, s, "b", twoRegions(2))
		must(t, load(ctx, s, "b", twoRegions(2)))
		must(t, s.Remove(ctx, "b"))
		replace(t, s, key, r.key.seal(key, plain))
		must(t, load(ctx, s, "a", twoRegions(1)))
	}
}
