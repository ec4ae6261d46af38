// Package imagetest creates the inputs of the builder's tests and reads their results back.
package imagetest

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Entry is one member of a tar archive.
type Entry struct {
	tar.Header
	Content string
}

// File is a regular file.
func File(name, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, content}
}

// Dir is a directory.
func Dir(name string, mode int64) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

// Symlink is a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

// HardLink is another name for target.
func HardLink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// Special is a device or a FIFO.
func Special(name string, typeflag byte, major, minor int64) Entry {
	return Entry{Header: tar.Header{Typeflag: typeflag, Name: name, Mode: 0o660, Devmajor: major, Devminor: minor}}
}

// Owned sets the owner and the mode.
func (e Entry) Owned(uid, gid int, mode int64) Entry {
	e.Uid, e.Gid, e.Mode = uid, gid, mode
	return e
}

// Xattr gives the entry one extended attribute.
func (e Entry) Xattr(name, value string) Entry {
	e.PAXRecords = map[string]string{"SCHILY.xattr." + name: value}
	return e
}

// Tar returns an uncompressed archive.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, e := range entries {
		e.Size, e.Format = int64(len(e.Content)), tar.FormatPAX
		Check(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.Content)
		Check(t, err)
	}
	Check(t, w.Close())
	return b.Bytes()
}

// TempFile returns the path of a new file.
func TempFile(t testing.TB, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	Check(t, os.WriteFile(path, data, 0o644))
	return path
}

// Image returns a linux/amd64 container image with a gzip layer for each archive.
func Image(t testing.TB, config v1.Config, archives ...[]byte) v1.Image {
	t.Helper()
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: config})
	Check(t, err)
	for _, archive := range archives {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(archive)), nil
		})
		Check(t, err)
		img, err = mutate.AppendLayers(img, layer)
		Check(t, err)
	}
	return img
}

// Layout returns the path of a new OCI layout.
func Layout(t testing.TB, images ...v1.Image) string {
	t.Helper()
	path, err := layout.Write(t.TempDir(), empty.Index)
	Check(t, err)
	for _, img := range images {
		Check(t, path.AppendImage(img))
	}
	return string(path)
}
