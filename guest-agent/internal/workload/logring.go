package workload

import (
	"context"
	"sync"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

const (
	logCapacity = 1 << 20
	// maxLead is how far the writer may get ahead of the reader. The rest of the ring keeps output that was sent but may
	// still be lost in flight.
	maxLead  = logCapacity / 2
	maxChunk = 32 << 10
	// readerTimeout is how long a stalled reader may block the workload. After that, output is dropped until the reader
	// catches up.
	readerTimeout = 2 * time.Second
)

// LogRing holds the workload's recent output for the runner to fetch. Output is addressed by offset, so the runner that
// takes over after a migration continues where the previous one stopped. It supports one writer and one reader at a
// time.
type LogRing struct {
	mu       sync.Mutex
	data     []byte
	end      int64 // the offset of the next byte to be written
	fetched  int64 // the offset that the reader has reached
	dropping bool
	changed  chan struct{}
}

// NewLogRing returns an empty ring.
func NewLogRing() *LogRing {
	return &LogRing{data: make([]byte, logCapacity), changed: make(chan struct{})}
}

// Write appends output. It waits for a reader that is making progress, but not for a stalled one.
func (r *LogRing) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for rest := p; len(rest) > 0; {
		for !r.dropping && r.end-r.fetched >= maxLead {
			ctx, cancel := context.WithTimeout(context.Background(), readerTimeout)
			r.dropping = r.wait(ctx) != nil
			cancel()
		}
		n := copy(r.data[r.end%logCapacity:], rest[:min(len(rest), maxChunk)])
		r.end, rest = r.end+int64(n), rest[n:]
		r.notify()
	}
	return len(p), nil
}

// Fetch waits for output at or after offset, and returns the oldest that is still in the ring.
func (r *LogRing) Fetch(ctx context.Context, offset int64) (guestapi.LogChunk, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fetched = offset
	r.dropping = r.dropping && r.end-offset >= maxLead
	r.notify()
	for r.end <= offset {
		if err := r.wait(ctx); err != nil {
			return guestapi.LogChunk{}, err
		}
	}
	offset = max(offset, r.end-logCapacity, 0)
	start := offset % logCapacity
	size := min(r.end-offset, logCapacity-start, maxChunk)
	return guestapi.LogChunk{Offset: offset, Data: append([]byte(nil), r.data[start:start+size]...)}, nil
}

// End returns the offset at which the output ends so far.
func (r *LogRing) End() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.end
}

func (r *LogRing) notify() {
	close(r.changed)
	r.changed = make(chan struct{})
}

func (r *LogRing) wait(ctx context.Context) error {
	changed := r.changed
	r.mu.Unlock()
	defer r.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
