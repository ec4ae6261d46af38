package datadir_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bellows-vm/bellows/internal/datadir"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

func TestFilesArriveAsTheyWereSent(t *testing.T) {
	dir := t.TempDir()
	for _, want := range [][]guestapi.File{
		{{Path: "a/b/c", Mode: 0o400, Data: []byte("\x00\xff\r\n")}, {Path: "gone", Mode: 0o644, Data: []byte{}}},
		{{Path: "a", Mode: 0o755, Data: bytes.Repeat([]byte{1}, 1<<20)}, {Path: "é $(x)\n", Mode: 0o640, Data: []byte("x")}},
		nil,
	} {
		var stream bytes.Buffer
		if err := guestapi.WriteFiles(&stream, want); err != nil {
			t.Fatal(err)
		}
		sent, err := guestapi.ReadFiles(&stream)
		if err == nil {
			err = datadir.Write(dir, sent, nil)
		}
		got, readErr := datadir.Read(dir)
		if diff := cmp.Diff(want, got, cmp.Comparer(bytes.Equal)); err != nil || readErr != nil || diff != "" {
			t.Fatalf("%v, %v (-want +got):\n%.500s", err, readErr, diff)
		}
		for _, f := range want {
			if data, err := os.ReadFile(filepath.Join(dir, f.Path)); err != nil || !bytes.Equal(data, f.Data) {
				t.Errorf("%q is not at its path: %v", f.Path, err)
			}
		}
	}
	if left, _ := os.ReadDir(dir); len(left) != 2 {
		t.Errorf("want the link and one generation, got %v", left)
	}
}

func TestBadPathChangesNothing(t *testing.T) {
	dir, good := t.TempDir(), []guestapi.File{{Path: "a", Mode: 0o600, Data: []byte("a")}}
	if err := datadir.Write(dir, good, nil); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"../x", "/x", "..data", "a/../../x", "a/b"} {
		err := datadir.Write(dir, append(good, guestapi.File{Path: path}), nil)
		if got, _ := datadir.Read(dir); err == nil || !cmp.Equal(got, good) {
			t.Errorf("%s: %v, and the files are %v", path, err, got)
		}
	}
}

func TestAWatcherSeesWholeGenerationsAndTheLast(t *testing.T) {
	const last = 300
	dir := t.TempDir()
	changed, err := datadir.Watch(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	written := make(chan error, 1)
	go func() {
		var err error
		for i := 1; i <= last && err == nil; i++ {
			n := []byte(strconv.Itoa(i))
			err = datadir.Write(dir, []guestapi.File{{Path: "a", Mode: 0o600, Data: n}, {Path: "b", Mode: 0o600, Data: n}}, nil)
		}
		written <- err
	}()
	for range changed {
		files, err := datadir.Read(dir)
		if err != nil || len(files) != 2 || !bytes.Equal(files[0].Data, files[1].Data) {
			t.Fatalf("read %v: %v", files, err)
		}
		if string(files[0].Data) == strconv.Itoa(last) {
			break
		}
	}
	if err := <-written; err != nil {
		t.Error(err)
	}
}
