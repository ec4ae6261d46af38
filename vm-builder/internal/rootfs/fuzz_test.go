package rootfs

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

// wantSound fails for a name that could leave its directory, a directory with two names, or content that
// is not in the spool.
func wantSound(t *testing.T, dir *Node, spool string, seen map[*Node]bool) {
	if seen[dir] {
		t.Fatal("a directory is in the tree twice")
	}
	seen[dir] = true
	for name, n := range dir.Children() {
		if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
			t.Errorf("there is an entry %q", name)
		}
		if n.Kind == Directory {
			wantSound(t, n, spool, seen)
		} else if path := n.Content.Path; path != "" && !strings.HasPrefix(filepath.Clean(path), spool+"/") {
			t.Errorf("the content of %q is in %s", name, path)
		}
	}
}

func FuzzArchives(f *testing.F) {
	f.Add(it.Tar(f, it.Dir("d", 0o700), it.File("d/f", "x"), it.Symlink("l", "../../d"), it.HardLink("h", "l/f")))
	f.Fuzz(func(t *testing.T, archive []byte) {
		spool := t.TempDir()
		tree := New(spool)
		_ = tree.ApplyLayer(bytes.NewReader(archive))
		wantSound(t, tree.Root, spool, map[*Node]bool{})
	})
}

// A change to an archive mostly breaks its checksum, so this one changes the names.
func FuzzNamesInLayers(f *testing.F) {
	f.Add("d", "l", "/../d", "l/../f", "d/.wh..wh..opq")
	f.Add("a/b", "a/b/c", "..", "a/b/c/c/.wh.a", "../x")
	f.Fuzz(func(t *testing.T, dir, link, target, file, other string) {
		for _, name := range []string{dir, link, target, file, other} {
			if strings.Contains(name, "\x00") || strings.HasSuffix(name, "/") || len(name) > 1024 {
				return // No archive can be written with that.
			}
		}
		spool := t.TempDir()
		tree := New(spool)
		for _, layer := range (layers{
			{it.Dir(dir, 0o755), it.Symlink(link, target), it.File(file, "x")},
			{it.HardLink(other, file)}, {it.HardLink(file, dir)}, {it.File(other, "y"), it.Symlink(dir, link)},
		}) {
			_ = tree.ApplyLayer(bytes.NewReader(it.Tar(t, layer...)))
			wantSound(t, tree.Root, spool, map[*Node]bool{})
		}
	})
}
