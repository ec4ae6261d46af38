package builder_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
	"golang.org/x/sys/unix"

	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

func output(t *testing.T, command string, args ...string) []byte {
	out, err := exec.CommandContext(t.Context(), command, args...).Output()
	it.Check(t, err)
	return out
}

func dockerSave(t *testing.T, img v1.Image) string {
	path := filepath.Join(t.TempDir(), "image.tar")
	it.Check(t, tarball.WriteToFile(path, name.MustParseReference("app:1"), img))
	return path
}

// fakeDocker puts first on PATH a docker command that knows one image, app:1.
func fakeDocker(t *testing.T, saved string) {
	dir := t.TempDir()
	script := `#!/bin/sh
case "$*" in
"image inspect --format {{.Id}} -- app:1") echo sha256:abc ;;
"save --output "*" sha256:abc") cp "$SAVED" "$3" ;;
*) echo "No such image" >&2; exit 1 ;;
esac`
	it.Check(t, os.WriteFile(filepath.Join(dir, "docker"), []byte(script), 0o755))
	t.Setenv("SAVED", saved)
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestEverySourceGivesTheSameDisk(t *testing.T) {
	archive := it.Tar(t, it.File("BZh", "a name that looks like bzip2"), it.File("bin/app", "hello").Owned(1, 2, 0o4755))
	img := it.Image(t, v1.Config{}, archive)
	index := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{
			Add: it.Image(t, v1.Config{}), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "arm64"}},
		},
		mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "amd64"}}})
	nested := it.Layout(t)
	it.Check(t, layout.Path(nested).AppendIndex(index))
	registry, saved, plain := it.NewRegistry(t), dockerSave(t, img), it.TempFile(t, archive)
	fakeDocker(t, saved)
	var xzed bytes.Buffer
	w, err := xz.NewWriter(&xzed)
	it.Check(t, err)
	_, err = w.Write(archive)
	it.Check(t, err)
	it.Check(t, w.Close())

	want, _ := ensure(t, newStore(t), "rootfs:"+plain, false)
	it.OpenQcow2(t, want.Disk).Expect("stat /bin/app", "Mode: 04755", "User: 1 Group: 2", "Size: 5")
	for what, source := range map[string]string{
		"registry":            registry.Push(t, "app:1", img),
		"registry index":      registry.Push(t, "app:multi", index),
		"layout index":        "oci:" + nested,
		"OCI archive":         "oci-archive:" + it.TempFile(t, output(t, "tar", "-cC", it.Layout(t, img), ".")),
		"docker archive":      "docker-archive:" + saved,
		"gzip docker archive": "docker-archive:" + it.TempFile(t, output(t, "gzip", "-c", saved)),
		"docker daemon":       "docker-daemon:app:1",
		"zstd rootfs":         "rootfs:" + it.TempFile(t, zstd.EncodeTo(nil, archive)),
		"xz rootfs":           "rootfs:" + it.TempFile(t, xzed.Bytes()),
	} {
		t.Run(what, func(t *testing.T) {
			if got, _ := ensure(t, newStore(t), source, false); got.Digest != want.Digest {
				t.Errorf("got %s, want %s", got.Digest, want.Digest)
			}
		})
	}
}

func TestDirectorySource(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "a")
	it.Check(t, os.WriteFile(file, []byte("hello"), 0o600))
	it.Check(t, os.Link(file, filepath.Join(dir, "b")))
	it.Check(t, os.Symlink("/nowhere", filepath.Join(dir, "link")))
	it.Check(t, unix.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	it.Check(t, unix.Mknod(filepath.Join(dir, "socket"), unix.S_IFSOCK|0o600, 0))
	it.Check(t, unix.Setxattr(file, "user.note", []byte("kept"), 0))

	image, _ := ensure(t, newStore(t), "rootfs:"+dir, false)
	d := it.OpenQcow2(t, image.Disk)
	d.Expect("stat /b", "Mode: 0600", "Links: 2", fmt.Sprint("User: ", os.Getuid()), `user.note (4) = "kept"`)
	d.Expect("cat /b", "hello")
	d.Expect("stat /link", `dest: "/nowhere"`)
	d.Expect("stat /pipe", "Type: FIFO")
}

func TestBadSourceHarmsNothing(t *testing.T) {
	archive := it.Tar(t, it.File("a", strings.Repeat("content", 1000)))
	img := it.Image(t, v1.Config{}, archive)
	manifest, err := img.Manifest()
	it.Check(t, err)
	spoil := func(blob v1.Hash, change func([]byte) []byte) string {
		dir := it.Layout(t, img)
		path := filepath.Join(dir, "blobs", blob.Algorithm, blob.Hex)
		data, err := os.ReadFile(path)
		it.Check(t, err)
		it.Check(t, os.WriteFile(path, change(data), 0o644))
		return "oci:" + dir
	}
	reconfigure := func(change func(*v1.ConfigFile)) string {
		config, err := img.ConfigFile()
		it.Check(t, err)
		config = config.DeepCopy()
		change(config)
		changed, err := mutate.ConfigFile(img, config)
		it.Check(t, err)
		return "oci:" + it.Layout(t, changed)
	}
	fakeDocker(t, "")
	layer := manifest.Layers[0].Digest
	s := newStore(t)
	good, err := s.Build(t.Context(), "app", from("oci:"+it.Layout(t, img)))
	it.Check(t, err)

	for source, want := range map[string]string{
		spoil(layer, func(b []byte) []byte { b[len(b)/2]++; return b }): "layer 1 of 1: corrupt",
		spoil(layer, func(b []byte) []byte { return b[:len(b)/2] }):     "layer 1 of 1: corrupt",
		spoil(layer, func([]byte) []byte { return archive }): "does not match its digest " +
			layer.String(),
		spoil(manifest.Config.Digest, func(b []byte) []byte { return append(b, 9) }): "the configuration is corrupt",
		reconfigure(func(c *v1.ConfigFile) { c.Architecture = "arm64" }):             "the image is for linux/arm64",

		"oci:" + t.TempDir(): "not an OCI layout",
		"oci:" + it.Layout(t, img, it.Image(t, v1.Config{})):       "contains 2 images",
		"oci-archive:" + it.TempFile(t, archive):                   "not an OCI archive",
		"docker-archive:" + it.TempFile(t, archive):                "use rootfs:FILE",
		"docker-daemon:other":                                      "No such image",
		"rootfs:" + it.TempFile(t, archive[:2000]):                 "unexpected EOF",
		"rootfs:" + it.TempFile(t, []byte("text")):                 "not a valid tar archive",
		"rootfs:" + it.TempFile(t, nil):                            "contains no files",
		"rootfs:" + it.TempFile(t, it.Tar(t, it.File("proc", ""))): "/proc is a file",
		"rootfs:" + filepath.Join(t.TempDir(), "absent"):           "no such file",
		"rootfs:" + filepath.Dir(filepath.Dir(good.Disk)):          "where the image is built",
	} {
		_, err := s.Build(t.Context(), "app", from(source))
		it.WantError(t, err, want)
	}

	if got, err := s.Get("app"); err != nil || got.Digest != good.Digest {
		t.Errorf("the earlier image is now %+v, %v", got, err)
	}
	if left, err := os.ReadDir(filepath.Join(good.Disk, "../../tmp")); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}
