package imagefile

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// transfer serves the files "disk" and "digest" of dir, and receives them.
func transfer(t *testing.T, item Item, dir string) (*File, error) {
	item.path, item.digestPath = filepath.Join(dir, "disk"), filepath.Join(dir, "digest")
	socket, done := filepath.Join(dir, "s"), make(chan error, 1)
	go func() { done <- Serve(socket, item) }()
	d, err := Receive(t.Context(), socket)
	t.Cleanup(func() {
		if d != nil {
			d.conn.Close()
			d.file.Close()
		}
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return d, err
}

func TestTheDiskArrivesAsAnOpenFile(t *testing.T) {
	dir := t.TempDir()
	disk := filepath.Join(dir, "disk")
	if err := errors.Join(os.WriteFile(disk, []byte("blocks"), 0o600),
		os.WriteFile(filepath.Join(dir, "digest"), []byte("sha256:1"), 0o600)); err != nil {
		t.Fatal(err)
	}
	d, err := transfer(t, RootDisk, dir)
	if err := errors.Join(err, os.Remove(disk)); err != nil {
		t.Fatal(err)
	}
	if data, err := os.ReadFile(d.Path()); string(data) != "blocks" || d.Digest != "sha256:1" {
		t.Errorf("got %q with digest %q: %v", data, d.Digest, err)
	}
}

func TestAMissingDiskSaysToRunVMBuilder(t *testing.T) {
	if _, err := transfer(t, RootDisk, t.TempDir()); err == nil ||
		!strings.Contains(err.Error(), "build one with vm-builder") {
		t.Errorf("got %v", err)
	}
}

func TestAMissingKernelNamesTheField(t *testing.T) {
	if _, err := transfer(t, Kernel, t.TempDir()); err == nil ||
		!strings.Contains(err.Error(), "kernelImage has no /vmlinuz") {
		t.Errorf("got %v", err)
	}
}

func TestReceiveEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Receive(ctx, filepath.Join(t.TempDir(), "s")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
