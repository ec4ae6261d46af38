package vm_test

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	oci "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
)

// withVolumes returns the source of busybox with the VOLUMEs /data, which has files, and /link/cache, which
// is /real/cache.
func withVolumes(h *vmtest.Host) string {
	t := h.T
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	for _, header := range []tar.Header{
		{Typeflag: tar.TypeDir, Name: "data", Mode: 0o2750, Uid: 999, Gid: 998},
		{Name: "data/file", Mode: 0o4640, Uid: 7, Gid: 8, Size: 1},
		{Typeflag: tar.TypeLink, Name: "data/same", Linkname: "data/file", Mode: 0o4640, Uid: 7, Gid: 8},
		{Typeflag: tar.TypeSymlink, Name: "data/link", Linkname: "file"},
		{Typeflag: tar.TypeDir, Name: "real", Mode: 0o755},
		{Typeflag: tar.TypeSymlink, Name: "link", Linkname: "real"},
	} {
		h.Check(archive.WriteHeader(&header))
		vmtest.Must(io.WriteString(archive, strings.Repeat("x", int(header.Size))))(t)
	}
	h.Check(archive.Close())
	image := imageOf(t, vmtest.Must(fixture.BusyboxImage(h.Ctx))(t))
	layer := vmtest.Must(tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(files.Bytes())), nil
	}))(t)
	image = vmtest.Must(mutate.AppendLayers(image, layer))(t)
	config := oci.Config{Env: []string{"PATH=/bin"}, Volumes: map[string]struct{}{"/data": {}, "/link/cache": {}}}
	return sourceOf(h, vmtest.Must(mutate.Config(image, config))(t))
}

func imageOf(t *testing.T, source string) oci.Image {
	return vmtest.Must(fixture.OpenImage(source))(t)
}

func sourceOf(h *vmtest.Host, image oci.Image) string {
	dir := vmtest.Must(layout.Write(h.T.TempDir(), empty.Index))(h.T)
	h.Check(dir.AppendImage(image))
	return "oci:" + string(dir)
}

// runScript runs a VM to its end, and returns its output.
func runScript(h *vmtest.Host, image, script string, flags ...string) string {
	h.T.Helper()
	return h.Do(append(append([]string{"run", image, "--memory", "128Mi"}, flags...), "--", "sh", "-ec", script)...)
}

func volumeCount(h *vmtest.Host) int {
	entries, _ := os.ReadDir(filepath.Join(h.Home, "volumes"))
	return len(entries)
}

func TestTheDataOfAnImagesVolumeOutlivesRm(t *testing.T) {
	h := vmtest.New(t)
	image := withVolumes(h)
	h.WantFailure(h.Try("", "run", image, "--name", "db", "--memory", "128Mi", "--", "/absent"), 127, "did not start")
	vmtest.Equal(t, "the volumes of a VM that never started", volumeCount(h), 0)

	first := runScript(h, image,
		"cd /data; stat -c '%n %a %u:%g' . file; stat -c %h same; cat link; rm link; echo kept >mine", "--name", "db")
	vmtest.Equal(t, "a new volume", first, ". 2750 999:998\nfile 4640 7:8\n2\nx")
	h.Do("rm", "db")
	vmtest.Equal(t, "what --rm sees", runScript(h, image, "ls /data; rm /data/*", "--name", "db", "--rm"),
		"file\nlink\nsame")
	vmtest.Equal(t, "the volumes", volumeCount(h), 2)

	const again = "ls -A /data; cat /data/mine; mkdir /link/cache; df /link/cache | grep -c /real$"
	vmtest.Equal(t, "the next VM of that name", runScript(h, image, again, "--name", "db", "-v", "own:/real"),
		"file\nmine\nsame\nkept\n1")
	h.Do("rm", "--volumes", "db")
	h.Do("volume", "rm", "own")
	vmtest.Equal(t, "the volumes that are left", volumeCount(h), 0)
}

func TestRmKeepsTheRootDiskOfAVMOfTheLastRelease(t *testing.T) {
	release := vmtest.ReleaseBin(t)
	h := vmtest.New(t)
	image, current := withVolumes(h), h.Bin
	h.Bin = release
	runScript(h, image, "echo kept >/data/mine", "--name", "db")
	h.Bin = current
	kept := regexp.MustCompile(`db-root-\w+`).FindString(h.Try("", "rm", "db").Stderr)
	// The release's conversion of the image is in the store, and lacks the VOLUMEs.
	got := runScript(h, image, "cp -a /old/data/mine /data; cat /data/mine; grep -c ' /data ' /proc/mounts", "--name",
		"db", "-v", kept+":/old")
	vmtest.Equal(t, "the data, and its mounts", got, "kept\n1")
}
