package store

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/bellows-vm/bellows/cli/internal/backend"
)

// stalledReader returns the reader of a log that has begun "0", and a function that ends the VM.
func stalledReader(t *testing.T) (w *LogWriter, stop func() error, output io.Reader) {
	d := VMDir(t.TempDir())
	lock, err := d.Lock()
	check(t, err)
	w, err = d.LogWriter()
	check(t, err)
	_, _ = io.WriteString(w, "+0")
	output, out := io.Pipe()
	go func() { out.CloseWithError(d.CopyLog(t.Context(), out, backend.LogOptions{Follow: true})) }()
	_, err = output.Read(make([]byte, 1))
	check(t, err)
	return w, lock.Close, output
}

func TestAReaderThatStallsMissesNothing(t *testing.T) {
	w, stop, output := stalledReader(t)
	for i := 1; i <= 5; i++ {
		w.size = maxLogSize
		fmt.Fprint(w, i)
	}
	check(t, stop())
	got, err := io.ReadAll(output)
	if string(got) != "012345" || err != nil {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestAReaderThatIsTooFarBehindGetsAGapError(t *testing.T) {
	w, stop, output := stalledReader(t)
	for i := 1; i <= 5; i++ {
		w.size = int64(maxLag)
		fmt.Fprint(w, i)
	}
	check(t, stop())
	got, err := io.ReadAll(output)
	if string(got) != "05" || !errors.Is(err, ErrLogGap) {
		t.Errorf("got %q and %v", got, err)
	}
}
