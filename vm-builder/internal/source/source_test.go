package source

import (
	"bytes"
	"io"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

func TestParse(t *testing.T) {
	t.Chdir("/")
	for in, want := range map[string]string{
		"localhost:5000/app": "localhost:5000/app:latest",
		"oci:./a/../b":       "oci:/b",
		"rootfs:a:b.tar":     "rootfs:/a:b.tar",
		"docker-daemon:a:1":  "docker-daemon:a:1",
	} {
		if got, err := Parse(in); err != nil || got.String() != want {
			t.Errorf("Parse(%q) = %s, %v; want %s", in, got, err, want)
		}
	}
	for _, in := range []string{"", "oci:", "./root.tar", "/root.tar", "two words"} {
		if got, err := Parse(in); err == nil {
			t.Errorf("Parse(%q) = %s, want an error", in, got)
		}
	}
}

// A docker archive has nothing but diff IDs to go by.
func TestDiffIDCoversWhatTheConsumerLeavesUnread(t *testing.T) {
	diffID, _, err := v1.SHA256(bytes.NewReader([]byte("good")))
	it.Check(t, err)
	read := func(content string) error {
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader([]byte(content))), nil }
		return Layer{open: open, diffID: diffID}.Read(t.Context(), io.Discard, func(io.Reader) error { return nil })
	}
	it.Check(t, read("good"))
	it.WantError(t, read("evil"), "does not match its digest "+diffID.String())
}
