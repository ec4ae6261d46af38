package builder_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/proto/vmimage"
	"github.com/bellows-vm/bellows/vm-builder/builder"
	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

const small = 32 * units.MiB

func newStore(t *testing.T) *builder.Store {
	s, err := builder.OpenStore(t.TempDir())
	it.Check(t, err)
	return s
}

func from(source string) builder.Options { return builder.Options{Source: source, Size: small} }

// ensure also reports whether any layer had to be read.
func ensure(t *testing.T, s *builder.Store, ref string, pull bool) (image builder.Image, converted bool) {
	t.Helper()
	var progress strings.Builder
	image, err := s.Ensure(t.Context(), ref, builder.Options{Size: small, Pull: pull, Progress: &progress})
	it.Check(t, err)
	return image, strings.Contains(progress.String(), "Unpacking")
}

func TestBuild(t *testing.T) {
	config := v1.Config{
		Entrypoint: []string{"/bin/app"}, Cmd: []string{"a b", "$c"}, Env: []string{"A=\n"},
		User: "pg:pg", WorkingDir: "/data", StopSignal: "SIGINT",
	}
	img := it.Image(t, config,
		it.Tar(t, it.File("gone", ""), it.Dir("etc", 0o750), it.Symlink(".bellows", "etc")),
		it.Tar(t, it.File(".wh.gone", ""), it.File("bin/app", "hello")))
	home := filepath.Join(t.TempDir(), `odd ?home,a=b:"c"`)
	s, err := builder.OpenStore(home)
	it.Check(t, err)
	if _, err := s.Get("app"); !errors.Is(err, builder.ErrNotFound) {
		t.Errorf("Get before Build: %v", err)
	}

	built, err := s.Build(t.Context(), "app", builder.Options{Source: "oci:" + it.Layout(t, img)})
	it.Check(t, err)

	data, err := os.ReadFile(built.Disk)
	it.Check(t, err)
	want := builder.Image{Name: "app:latest", Disk: built.Disk, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(data)),
		Config: vmimage.Config{
			FormatVersion: 1, Entrypoint: config.Entrypoint, Cmd: config.Cmd, Env: config.Env, User: "pg:pg",
			WorkingDir: "/data", StopSignal: "SIGINT", Volumes: []string{},
		}}
	got, err := s.Get("app:latest")
	it.Check(t, err)
	if diff := cmp.Diff([]builder.Image{want, want}, []builder.Image{built, got}); diff != "" {
		t.Errorf("Build and Get (-want +got):\n%s", diff)
	}
	for path, want := range map[string]os.FileMode{built.Disk: 0o444, filepath.Join(home, "images"): 0o700} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v; want the mode %s", path, info, err, want)
		}
	}

	d := it.OpenQcow2(t, built.Disk)
	d.Expect("stats", "Block count: 262144")
	d.Expect("cat /bin/app", "hello")
	d.Expect("stat /gone", "File not found by ext2_lookup")
	d.Expect("stat /.bellows", "Type: directory")
	d.Expect("stat "+vmimage.ConfigPath, "Mode: 0644", "User: 0")
	for dir, mode := range map[string]string{
		"proc": "0555", "sys": "0555", "dev": "0755", "run": "0755", "tmp": "01777", "etc": "0750",
	} {
		d.Expect("stat /"+dir, "Type: directory Mode: "+mode)
	}
	inside, err := vmimage.ReadConfig(strings.NewReader(d.Debugfs("cat " + vmimage.ConfigPath)))
	if err != nil || !cmp.Equal(inside, want.Config) {
		t.Errorf("the disk holds %+v, %v", inside, err)
	}
}

func TestConcurrentBuildsOfOneName(t *testing.T) {
	s := newStore(t)
	var images [4]builder.Image
	var errs [4]error
	var wg sync.WaitGroup
	for i := range images {
		source := "rootfs:" + it.TempFile(t, it.Tar(t, it.File("n", fmt.Sprint(i%2))))
		wg.Go(func() { images[i], errs[i] = s.Build(t.Context(), "app", from(source)) })
	}
	wg.Wait()
	it.Check(t, errors.Join(errs[:]...))
	for i, image := range images {
		it.OpenQcow2(t, image.Disk).Expect("cat /n", fmt.Sprint(i%2))
	}
	if got, err := s.Get("app"); err != nil || got.Disk != images[0].Disk && got.Disk != images[1].Disk {
		t.Errorf("Get = %+v, %v", got, err)
	}
}

func TestEnsureKeepsWhatItPulled(t *testing.T) {
	s, registry := newStore(t), it.NewRegistry(t)
	push := func(content string) string {
		return registry.Push(t, "app:1", it.Image(t, v1.Config{}, it.Tar(t, it.File("v", content))))
	}
	ref := push("one")
	first, _ := ensure(t, s, ref, false)
	if again, converted := ensure(t, s, ref, true); converted || again.Digest != first.Digest {
		t.Error("pulling an unchanged image converted it again")
	}
	push("two")
	if cached, _ := ensure(t, s, ref, false); cached.Digest != first.Digest {
		t.Error("the registry was asked without Pull")
	}
	ensure(t, s, ref, true)
	registry.Close()
	offline, _ := ensure(t, s, ref, false)
	it.OpenQcow2(t, offline.Disk).Expect("cat /v", "two")
}

func TestEnsureNoticesLocalChanges(t *testing.T) {
	s, dir := newStore(t), t.TempDir()
	archive := filepath.Join(t.TempDir(), "root.tar")
	for _, content := range []string{"one", "two"} {
		it.Check(t, os.WriteFile(filepath.Join(dir, "v"), []byte(content), 0o644))
		it.Check(t, os.WriteFile(archive, it.Tar(t, it.File("v", content)), 0o644))
		for _, ref := range []string{"rootfs:" + dir, "rootfs:" + archive} {
			ensure(t, s, ref, false)
			image, converted := ensure(t, s, ref, false)
			if converted {
				t.Errorf("%s was converted twice", ref)
			}
			it.OpenQcow2(t, image.Disk).Expect("cat /v", content)
		}
	}
}

func TestEnsureOfAMissingImageSaysHowToBuildIt(t *testing.T) {
	s, ref := newStore(t), it.NewRegistry(t).Ref("app:1")
	_, err := s.Ensure(t.Context(), ref, builder.Options{})
	it.WantError(t, err, "is not in the local store and cannot be pulled", "vm-builder --src SOURCE --dst "+ref)
	if !errors.Is(err, builder.ErrNotFound) {
		t.Error("it is not ErrNotFound")
	}

	built, err := s.Build(t.Context(), ref, from("rootfs:"+it.TempFile(t, it.Tar(t, it.File("a", "")))))
	it.Check(t, err)
	if got, _ := ensure(t, s, ref, true); got.Digest != built.Digest {
		t.Errorf("got %+v, want the image that was built", got)
	}
}
