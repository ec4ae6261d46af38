package kernelbuild

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/bellows-vm/bellows/internal/kernel"
)

func TestHasPVHNote(t *testing.T) {
	const (
		// Sizes of name and value, type, name, value.
		linux   = "\x06\x00\x00\x00" + "\x01\x00\x00\x00" + "\x12\x00\x00\x00" + "Linux\x00\x00\x00" + "x\x00\x00\x00"
		xenName = "\x04\x00\x00\x00" + "\x04\x00\x00\x00" + "\x06\x00\x00\x00" + "Xen\x00" + "linu"
		pvh     = "\x04\x00\x00\x00" + "\x04\x00\x00\x00" + "\x12\x00\x00\x00" + "Xen\x00" + "\x00\x00\x00\x01"
	)
	for notes, want := range map[string]bool{
		"":                    false,
		linux + xenName:       false,
		linux + xenName + pvh: true,
		pvh[:14]:              false,
	} {
		if got := hasPVHNote([]byte(notes)); got != want {
			t.Errorf("%q: got %v, want %v", notes, got, want)
		}
	}
}

func TestBundleWithoutItsKernelDoesNotExist(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, kernel.InfoFile),
		[]byte(`{"name":"tuned","inputs":"abc"}`), 0o644); err != nil {
		t.Fatal(err)
	}
	if got := existingBundle(dir); got != (kernel.Info{}) {
		t.Errorf("got %+v", got)
	}
}
