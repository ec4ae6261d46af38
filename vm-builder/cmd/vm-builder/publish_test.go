package main

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/bellows-vm/bellows/vm-builder/builder"
	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

func TestPublishedImageComesBackTheSame(t *testing.T) {
	s, ref := newSandbox(t), it.NewRegistry(t).Ref("app:1")
	s.expect(s.command("--dst="+ref, "--cmd=/hello", "--push", "--oci-archive=app.tar"), 0, "Pushed "+ref+"@sha256:")
	s.expectFiles(".*", 0)
	s.expectFiles("home/images/tmp/*", 0)
	home, err := builder.OpenStore(filepath.Join(s.dir, "home"))
	it.Check(t, err)
	built, err := home.Get(ref)
	it.Check(t, err)

	for _, source := range []string{ref, "oci-archive:" + filepath.Join(s.dir, "app.tar")} {
		elsewhere, err := builder.OpenStore(t.TempDir())
		it.Check(t, err)
		got, err := elsewhere.Ensure(t.Context(), source, builder.Options{})
		it.Check(t, err)
		if got.Digest != built.Digest || !cmp.Equal(got.Config, built.Config) {
			t.Errorf("%s gave %+v, want %+v", source, got, built)
		}
	}

	tag, err := name.NewTag(ref)
	it.Check(t, err)
	image, err := remote.Image(tag)
	it.Check(t, err)
	it.Check(t, validate.Image(image))
	if diff := cmp.Diff([]string{"disk.qcow2 444 QFI\xfb", "disk.qcow2.digest 444 " + built.Digest},
		list(t, image)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	digest, err := image.Digest()
	it.Check(t, err)
	it.Check(t, os.RemoveAll(filepath.Join(s.dir, "home")))
	s.expect(s.command("--dst="+ref, "--cmd=/hello", "--push"), 0, "Pushed "+ref+"@"+digest.String())
}

// list returns each file's name, mode and content; of a disk, only the magic number.
func list(t *testing.T, image v1.Image) (files []string) {
	r := mutate.Extract(image)
	defer r.Close()
	for archive := tar.NewReader(r); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		it.Check(t, err)
		content, err := io.ReadAll(archive)
		it.Check(t, err)
		if filepath.Ext(h.Name) == ".qcow2" {
			content = content[:4]
		}
		files = append(files, fmt.Sprintf("%s %o %s", h.Name, h.Mode, content))
	}
}

func TestFailureToPublish(t *testing.T) {
	s := newSandbox(t)
	s.expect(s.command("--dst=app", "--oci-archive=absent/app.tar"), 1, "absent: no such file or directory")
	s.expectFiles("home", 0)

	t.Setenv("DOCKER_CONFIG", t.TempDir())
	refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "<html>\nForbidden\n</html>", http.StatusForbidden)
	}))
	defer refusing.Close()
	s.expect(s.command("--quiet", "--push", "--dst="+refusing.Listener.Addr().String()+"/app"),
		1, "is stored, but was not pushed")
	s.expectFiles("home/images/tmp/*", 0)
}
