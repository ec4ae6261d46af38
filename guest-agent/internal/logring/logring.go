// Package logring holds the workload's recent output for the runner to fetch. It addresses
// output by offset, so a runner that takes over after a migration goes on where the one
// before it stopped.
package logring

import (
	"context"
	"sync"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

const (
	capacity = 1 << 20
	// lead is how far the writer may get ahead of the reader. The rest of the ring keeps
	// what has been sent and may yet be lost in flight.
	lead     = capacity / 2
	maxChunk = 32 << 10
	// patience is how long a reader that makes no progress may hold up the workload.
	// After that, output is dropped until the reader catches up.
	patience = 2 * time.Second
)

// Ring has one writer and one reader at a time.
type Ring struct {
	mu       sync.Mutex
	data     []byte
	end      int64 // the offset of the next byte to be written
	fetched  int64 // the offset that the reader has reached
	dropping bool
	changed  chan struct{}
}

// New returns an empty ring.
func New() *Ring { return &Ring{data: make([]byte, capacity), changed: make(chan struct{})} }

// Write adds output. It waits for a reader that is keeping up, and not for one that is stuck.
func (r *Ring) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for rest := p; len(rest) > 0; {
		for !r.dropping && r.end-r.fetched >= lead {
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			r.dropping = r.wait(ctx) != nil
			cancel()
		}
		n := copy(r.data[r.end%capacity:], rest[:min(len(rest), maxChunk)])
		r.end, rest = r.end+int64(n), rest[n:]
		r.notify()
	}
	return len(p), nil
}

// Fetch waits for output at or after offset, and returns the oldest that is left.
func (r *Ring) Fetch(ctx context.Context, offset int64) (guestapi.LogChunk, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fetched = offset
	r.dropping = r.dropping && r.end-offset >= lead
	r.notify()
	for r.end <= offset {
		if err := r.wait(ctx); err != nil {
			return guestapi.LogChunk{}, err
		}
	}
	offset = max(offset, r.end-capacity, 0)
	start := offset % capacity
	size := min(r.end-offset, capacity-start, maxChunk)
	return guestapi.LogChunk{Offset: offset, Data: append([]byte(nil), r.data[start:start+size]...)}, nil
}

// End returns the offset at which the output ends so far.
func (r *Ring) End() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.end
}

func (r *Ring) notify() {
	close(r.changed)
	r.changed = make(chan struct{})
}

func (r *Ring) wait(ctx context.Context) error {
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
