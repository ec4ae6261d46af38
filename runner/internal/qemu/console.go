package qemu

import (
	"bytes"
	"context"
	"io"
	"iter"
	"slices"

	"github.com/bellows-vm/bellows/internal/watch"
)

const tailSize = 64 << 10

// Tail keeps at least the last 64 KiB written to it. A slow reader misses output, and never blocks the writer.
type Tail struct{ content watch.Value[tailContent] }

// tailContent only grows at its end or is replaced, so a reader's copy of it stays valid.
type tailContent struct {
	data []byte
	end  int64
}

func (t *Tail) Write(p []byte) (int, error) {
	t.content.Update(func(c *tailContent) {
		if len(c.data) > 2*tailSize {
			c.data = slices.Clone(c.data[len(c.data)-tailSize:])
		}
		c.data, c.end = append(c.data, p...), c.end+int64(len(p))
	})
	return len(p), nil
}

func (t *Tail) String() string { return string(t.content.Get().data) }

// EndsWith yields each time that the last line of the output ends in text, until ctx ends.
func (t *Tail) EndsWith(ctx context.Context, text string) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		for c := range t.content.Follow(ctx) {
			if bytes.HasSuffix(c.data, []byte(text+"\r\n")) && !yield(struct{}{}) {
				return
			}
		}
	}
}

// Follow writes what is kept, and then what arrives, until ctx ends or w fails.
func (t *Tail) Follow(ctx context.Context, w io.Writer) {
	var sent int64
	for c := range t.content.Follow(ctx) {
		fresh := c.data[max(int64(len(c.data))-(c.end-sent), 0):]
		sent = c.end
		if len(fresh) == 0 {
			continue
		}
		if _, err := w.Write(fresh); err != nil {
			return
		}
	}
}
