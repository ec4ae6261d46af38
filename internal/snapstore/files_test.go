package snapstore

import (
	"cmp"
	"path/filepath"
	"reflect"
	"testing"
)

func TestFilesKeepTheirDataInATemporarySnapshot(t *testing.T) {
	t.Setenv("BELLOWS_SLEEP_KEY", filepath.Join(t.TempDir(), "key"))
	parent := Dir(t.TempDir())
	dir, remove, err := parent.Temporary()
	if err != nil {
		t.Fatal(err)
	}
	defer remove()
	w, err := dir.Create(t.Context(), "snap", "vm")
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	want := Files{"secret": {{Path: "a/b", Mode: 0o400, Data: []byte("\x00\xffpassword")}}, "optional": nil}
	if err := cmp.Or(WriteFiles(t.Context(), w, want), w.Commit(t.Context(), &Manifest{})); err != nil {
		t.Fatal(err)
	}
	if listed, err := parent.List(t.Context()); len(listed) > 0 || err != nil {
		t.Errorf("a temporary snapshot is listed: %v, %v", listed, err)
	}
	r, err := dir.Open(t.Context(), "snap")
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if got, err := ReadFiles(t.Context(), r); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}
}
