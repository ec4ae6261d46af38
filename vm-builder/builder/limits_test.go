package builder_test

import (
	"archive/tar"
	"bytes"
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

func TestLimitsAreCheckedBeforeTheContentIsRead(t *testing.T) {
	registry := it.NewRegistry(t)
	var header bytes.Buffer
	it.Check(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 40}))
	small := it.Tar(t, it.File("a", "1"))
	for want, layers := range map[string][][]byte{
		"257 layers, and the limit is 256": slices.Repeat([][]byte{small}, 257),
		"past the limit of 1Ti unpacked":   {small, header.Bytes()},
	} {
		_, err := newStore(t).Build(t.Context(), "app", from(registry.Push(t, "app:1", it.Image(t, v1.Config{}, layers...))))
		it.WantError(t, err, want)
	}
}
