package workload_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/workload"
)

func output(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// read fetches up to end, taking pause over each chunk. It returns where the data starts.
func read(t *testing.T, r *workload.LogRing, offset, end int64, pause time.Duration) (int64, []byte) {
	t.Helper()
	var data []byte
	for offset < end {
		chunk, err := r.Fetch(t.Context(), offset)
		if err != nil || len(data) > 0 && chunk.Offset != offset {
			t.Fatalf("asked for offset %d and got %d, %v", offset, chunk.Offset, err)
		}
		data, offset = append(data, chunk.Data...), chunk.Offset+int64(len(chunk.Data))
		<-time.After(pause)
	}
	return offset - int64(len(data)), data
}

func TestStuckReaderCostsOutputAndTwoSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began, want := workload.NewLogRing(), time.Now(), output(3<<20+5)
		_, _ = r.Write(want)
		if held := time.Since(began); held != 2*time.Second {
			t.Errorf("the workload was held up for %s", held)
		}
		if start, got := read(t, r, 0, r.End(), 0); start != 2<<20+5 || !bytes.Equal(got, want[start:]) {
			t.Errorf("got %d bytes from offset %d, want the last MiB", len(got), start)
		}

		// Once it has caught up, a reader that is only slow loses nothing.
		from := r.End()
		go func() { _, _ = r.Write(want) }()
		if start, got := read(t, r, from, 2*from, time.Second); start != from || !bytes.Equal(got, want) {
			t.Errorf("a slow reader got %d bytes from offset %d", len(got), start)
		}
	})
}

func TestNextRunnerGetsWhatWasLostInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, want := workload.NewLogRing(), output(4<<20)
		go func() { _, _ = r.Write(want) }()
		read(t, r, 0, 2<<20, 0)
		synctest.Wait()
		const written = 2<<20 - 256<<10
		if start, got := read(t, r, written, 4<<20, 0); start != written || !bytes.Equal(got, want[written:]) {
			t.Errorf("got %d bytes from offset %d", len(got), start)
		}
	})
}

func TestFetchWaitsForOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := workload.NewLogRing()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		time.AfterFunc(time.Minute, func() { _, _ = r.Write([]byte("late")) })
		if chunk, err := r.Fetch(ctx, 0); err != nil || string(chunk.Data) != "late" {
			t.Errorf("got %q, %v", chunk.Data, err)
		}
		if chunk, err := r.Fetch(ctx, 4); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("at the end: got %q, %v", chunk.Data, err)
		}
	})
}
