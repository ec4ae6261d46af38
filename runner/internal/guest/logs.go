package guest

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

// Logs copies each byte of the workload's output exactly once, even across a migration.
type Logs struct {
	out io.Writer
	// written is the offset up to which output has reached out.
	written watch.Value[int64]

	mu sync.Mutex
	// claimed is the offset up to which this runner is responsible for writing the output.
	claimed  int64
	detached bool
}

// StartAt skips the output that an earlier runner has written.
func (l *Logs) StartAt(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.claimed = offset
	l.written.Set(offset)
}

// Offset returns how much output has been claimed.
func (l *Logs) Offset() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.claimed
}

// Detach stops taking output, and returns where the next runner must start.
func (l *Logs) Detach() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.detached = true
	return l.claimed
}

// Drain waits until the output is written up to offset.
func (l *Logs) Drain(ctx context.Context, offset int64) error {
	_, err := l.written.WaitFor(ctx, func(written int64) bool { return written >= offset })
	return err
}

func (a *Agent) fetchLogs(ctx context.Context, streams guestapi.Streams) {
	l := a.logs
	stream, _, err := a.open(ctx, streams, guestapi.Request{Op: guestapi.OpLogs, LogOffset: l.Offset()})
	if err != nil {
		return
	}
	for {
		frame, err := wire.ReadFrame(stream)
		if err != nil {
			return
		}
		chunk, err := guestapi.ParseLogChunk(frame)
		if err != nil {
			return
		}
		l.write(chunk)
	}
}

func (l *Logs) write(chunk guestapi.LogChunk) {
	end := chunk.Offset + int64(len(chunk.Data))
	l.mu.Lock()
	dropped, ours := chunk.Offset-l.claimed, !l.detached && end > l.claimed
	if ours {
		l.claimed = end
	}
	l.mu.Unlock()
	if !ours {
		return
	}
	if dropped > 0 {
		fmt.Fprintf(l.out, "\n[bellows: %d bytes of output were dropped, because nothing read them in time]\n", dropped)
	}
	_, _ = l.out.Write(chunk.Data[max(-dropped, 0):])
	l.written.Set(end)
}
