package snapstore

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"

	"github.com/bellows-vm/bellows/proto/units"
)

// sparse returns content of up to 3 MiB, with runs of zeros at any offset.
func sparse(random *rand.Rand) []byte {
	content := make([]byte, random.IntN(3*ExtentSize))
	for range min(random.IntN(8), len(content)) {
		run := content[random.IntN(len(content)):]
		copy(run, bytes.Repeat([]byte{byte(1 + random.IntN(255))}, 1<<random.IntN(21)))
	}
	return content
}

func extentsOf(content []byte) Extents { return StreamExtents(bytes.NewReader(content)) }

func readAll(content Extents, size units.Bytes) ([]byte, error) {
	stream := Stream(content, size)
	defer stream.Close()
	return io.ReadAll(stream)
}

func TestContentSurvivesEveryConversion(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for round := range 30 {
		want := sparse(random)
		f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
		must(t, err)
		err = WriteExtents(f, NonZero(extentsOf(want)))
		must(t, errors.Join(err, f.Truncate(int64(len(want)))))
		for e, err := range NonZero(FileExtents(t.Context(), f)) {
			must(t, err)
			if e.Offset%BlockSize != 0 || bytes.HasPrefix(e.Data, zeroBlock[:]) {
				t.Errorf("round %d: the extent at %d is not aligned, or is zeros", round, e.Offset)
			}
		}
		got, err := readAll(FileExtents(t.Context(), f), units.Bytes(len(want)))
		must(t, errors.Join(err, f.Close()))
		if !bytes.Equal(got, want) {
			t.Errorf("round %d: the content differs", round)
		}
	}
}

func TestAStreamThatBreaksIsNotPaddedWithZeros(t *testing.T) {
	broken := io.MultiReader(bytes.NewReader([]byte("some")), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, err := readAll(StreamExtents(broken), units.MiB); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
}
