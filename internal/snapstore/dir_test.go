package snapstore

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/internal/compat"
	"github.com/bellows-vm/bellows/proto/units"
)

var contents = map[PartName][]byte{
	RootPart:   append(make([]byte, 2*BlockSize), "the root disk"...),
	MemoryPart: []byte("a secret in memory"),
}

func newDir(t *testing.T) Dir {
	t.Setenv("BELLOWS_SLEEP_KEY", filepath.Join(t.TempDir(), "key"))
	return Dir(filepath.Join(t.TempDir(), "snapshots"))
}

func begin(t *testing.T, d Dir, name string) Writer {
	w, err := d.Create(t.Context(), name, "db")
	must(t, err)
	t.Cleanup(w.Close)
	for _, part := range []PartName{RootPart, MemoryPart} {
		must(t, w.Write(t.Context(), part, units.Bytes(len(contents[part])), extentsOf(contents[part])))
	}
	return w
}

func commit(t *testing.T, w Writer) error {
	return w.Commit(t.Context(), &Manifest{ID: "id", Created: time.Now(), VM: []byte("{}")})
}

func names(t *testing.T, d Dir) string {
	entries, err := d.List(t.Context())
	must(t, err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name)
	}
	return strings.Join(names, " ")
}

func wantContents(t *testing.T, d Dir, name string) {
	t.Helper()
	r, err := d.OpenLocal(name)
	must(t, err)
	defer r.Close()
	for name, want := range contents {
		part, _ := r.Manifest().Part(name)
		if got, err := readAll(r.Read(t.Context(), name), part.Size); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is %q (%v)", name, got, err)
		}
	}
}

func TestASnapshotAppearsWholeOrNotAtAll(t *testing.T) {
	d := newDir(t)
	second, first, rival, killed := begin(t, d, "a"), begin(t, d, "b"), begin(t, d, "b"), begin(t, d, "c")
	killed.(*dirWriter).lock.Close()
	if got := names(t, d); got != "" {
		t.Errorf("before any commit, there are %q", got)
	}
	must(t, commit(t, first))
	must(t, commit(t, second))
	_, err := d.Create(t.Context(), "a", "db")
	if rivalErr := commit(t, rival); !errors.Is(err, ErrExists) || !errors.Is(rivalErr, ErrExists) {
		t.Errorf("a name that is taken gives %v and %v", err, rivalErr)
	}
	rival.Close()
	wantContents(t, d, "b")
	if files, _ := os.ReadDir(string(d)); names(t, d) != "b a" || len(files) != 2 {
		t.Errorf("there are %q, in %v", names(t, d), files)
	}
	if memory, _ := os.ReadFile(partPath(d.path("a"), MemoryPart)); bytes.Contains(memory, []byte("secret")) {
		t.Error("the memory is not encrypted")
	}
	must(t, d.Remove(t.Context(), "a"))
	if err := d.Remove(t.Context(), "a"); !errors.Is(err, ErrNotFound) || names(t, d) != "b" {
		t.Errorf("a second removal gives %v", err)
	}
}

func TestDamageIsRefusedByName(t *testing.T) {
	for how, damage := range map[string]func([]byte) []byte{
		"changed":   func(data []byte) []byte { return append(data[:len(data)-1], ^data[len(data)-1]) },
		"truncated": func(data []byte) []byte { return data[:len(data)-1] },
		"extended":  func(data []byte) []byte { return append(data, 0) },
		"emptied":   func(data []byte) []byte { return data[:0] },
		"removed":   func([]byte) []byte { return nil },
	} {
		for _, file := range []string{manifestFile, "root.img", "memory"} {
			d := newDir(t)
			must(t, commit(t, begin(t, d, "first")))
			path := filepath.Join(d.path("first"), file)
			data, err := os.ReadFile(path)
			must(t, errors.Join(err, os.Remove(path)))
			if damaged := damage(data); damaged != nil {
				must(t, errors.Join(os.WriteFile(path, damaged, 0o400), os.Chtimes(path, time.Time{}, time.Unix(1, 0))))
			}
			r, err := d.OpenLocal("first")
			if err == nil {
				err = r.Check(t.Context(), r.Manifest())
				r.Close()
			}
			if !IsCorrupt(err) || !strings.HasPrefix(err.Error(), `snapshot "first" is damaged: `) {
				t.Errorf("%s was %s: %v", file, how, err)
			}
			must(t, d.Remove(t.Context(), "first"))
		}
	}
}

func TestASnapshotOfALaterReleaseAsksForAnUpgrade(t *testing.T) {
	d := newDir(t)
	must(t, os.MkdirAll(d.path("later"), 0o700))
	must(t, os.WriteFile(filepath.Join(d.path("later"), manifestFile), []byte("bellows snapshot 2\nanything"), 0o400))
	_, err := d.Open(t.Context(), "later")
	if err == nil || IsCorrupt(err) || !regexp.MustCompile(`"later".* upgrade`).MatchString(err.Error()) {
		t.Errorf("got %v", err)
	}
}

func TestNamesStayInsideTheDirectory(t *testing.T) {
	d := newDir(t)
	for _, name := range []string{"", ".", "..", "../up", "a/b", ".hidden", "Upper", "a\n"} {
		_, err1 := d.Create(t.Context(), name, "db")
		_, err2 := d.Open(t.Context(), name)
		for _, err := range []error{err1, err2, d.Remove(t.Context(), name)} {
			if err == nil || !strings.Contains(err.Error(), "not a valid snapshot name") {
				t.Errorf("%q: %v", name, err)
			}
		}
	}
}

func TestWhatEarlierReleasesWroteIsReadWhole(t *testing.T) {
	compat.Check[record](t, "manifest")
	// The sample's times have changed, and the host's key has moved, as after a copy to another host.
	hostKey := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(hostKey, bytes.Repeat([]byte("k"), keySize), 0o600))
	t.Setenv("BELLOWS_SLEEP_KEY", hostKey)
	to, from := Dir(t.TempDir()), Dir("testdata")
	wantContents(t, from, "version-1")
	r, err := from.OpenLocal("version-1")
	must(t, err)
	defer r.Close()
	w, err := to.Create(t.Context(), "copy", "db")
	must(t, err)
	defer w.Close()
	must(t, r.Check(t.Context(), r.Manifest()))
	must(t, Copy(t.Context(), w, r, new(r.Manifest()), func(units.Bytes) {}))
	wantContents(t, to, "copy")
}
