package mounts

import (
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

func dirWith(t *testing.T, files string) string {
	dir, content := t.TempDir(), fstest.MapFS{}
	for name := range strings.FieldsSeq(files) {
		content[strings.TrimSuffix(name, "/")] = &fstest.MapFile{}
		if strings.HasSuffix(name, "/") {
			content[strings.TrimSuffix(name, "/")].Mode = fs.ModeDir
		}
	}
	err := os.CopyFS(dir, content)
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestOnlyANewDiskGetsTheImagesFiles(t *testing.T) {
	for has, want := range map[string]string{
		"lost+found/":              "a b",
		".bellows-copying/ a half": "a b",
		"":                         "",
		"mine":                     "mine",
		"lost+found/ mine":         "lost+found mine",
		"lost+found/recovered":     "lost+found",
	} {
		disk := dirWith(t, has)
		err := fillIfNew(disk, dirWith(t, "a b/c"), func() {})
		names, _ := fs.Glob(os.DirFS(disk), "*")
		if got := strings.Join(names, " "); got != want || err != nil {
			t.Errorf("a disk with %q got %q and %v, want %q", has, got, err, want)
		}
	}
}
