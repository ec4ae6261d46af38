package process

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

func TestMergeEnv(t *testing.T) {
	image := []string{"A=1", "AB=2", "C=3"}
	got := MergeEnv(image, nil, []string{"A=x=y", "D=4", "C=", "D=5"})
	if !slices.Equal(got, []string{"A=x=y", "AB=2", "C=", "D=5"}) || image[0] != "A=1" {
		t.Errorf("got %q, and the first list is now %q", got, image)
	}
}

func TestLookPath(t *testing.T) {
	root := t.TempDir()
	for name, mode := range map[string]os.FileMode{
		"a/both": 0o755, "b/both": 0o755, "a/data": 0o644, "b/data": 0o755, "a/directory/x": 0o755,
		"b/directory": 0o755, "here": 0o755,
	} {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, mode)); err != nil {
			t.Fatal(err)
		}
	}
	find := func(name string) (string, error) {
		return Spec{Argv: []string{name}, Dir: root, Env: []string{"PATH=" + root + "/a:b"}}.lookPath()
	}
	for name, want := range map[string]string{
		"both": "/a/both", "data": "/b/data", "directory": "/b/directory", "./here": "/here", root + "/b/both": "/b/both",
	} {
		if got, err := find(name); err != nil || got != root+want {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, root+want)
		}
	}
	// The agent's own PATH has sh.
	for _, name := range []string{"sh", "here", "./both", ""} {
		got, err := find(name)
		if refusal, ok := errors.AsType[*guestapi.Error](err); !ok || refusal.ExitCode != 127 ||
			!strings.Contains(refusal.Message, `"`+name+`" does not exist`) {
			t.Errorf("%q: got %s, %v", name, got, err)
		}
	}
}
