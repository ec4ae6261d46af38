package store

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestFilesArriveWithTheirHolesLinksAndModes(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	check(t, os.WriteFile(filepath.Join(from, "disk"), []byte("start"), 0o640))
	check(t, os.Truncate(filepath.Join(from, "disk"), 1<<30))
	check(t, os.Symlink("disk", filepath.Join(from, "link")))
	var stream bytes.Buffer
	check(t, SendFiles(t.Context(), &stream, map[string]string{"a/b": from, "absent": filepath.Join(from, "absent")}))
	if stream.Len() > 1<<20 {
		t.Errorf("%d bytes were sent", stream.Len())
	}
	if err := ReceiveFiles(bytes.NewReader(stream.Bytes()[:stream.Len()/2]), t.TempDir()); err == nil {
		t.Error("half a stream was taken for all of it")
	}
	check(t, ReceiveFiles(&stream, to))
	f, err := os.Open(filepath.Join(to, "a/b/link"))
	check(t, err)
	defer f.Close()
	start := make([]byte, 5)
	_, _ = f.Read(start)
	if info, err := f.Stat(); err != nil || info.Size() != 1<<30 || info.Mode() != 0o640 || string(start) != "start" {
		t.Errorf("got %+v, %q, %v", info, start, err)
	}
}
