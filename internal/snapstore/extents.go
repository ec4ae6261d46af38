package snapstore

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"os"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/units"
)

// ExtentSize is the largest extent that this package reads at once.
const ExtentSize = 1 << 20

var zeroBlock [BlockSize]byte

// NonZero leaves out the blocks that are all zeros.
func NonZero(content Extents) Extents {
	return func(yield func(Extent, error) bool) {
		for e, err := range content {
			if err != nil {
				yield(Extent{}, err)
				return
			}
			for start, at := 0, 0; start < len(e.Data); at += BlockSize {
				end := min(at, len(e.Data))
				block := e.Data[end:min(at+BlockSize, len(e.Data))]
				if !bytes.Equal(block, zeroBlock[:len(block)]) {
					continue
				}
				if end > start && !yield(Extent{e.Offset + int64(start), e.Data[start:end]}, nil) {
					return
				}
				start = at + BlockSize
			}
		}
	}
}

// StreamExtents yields all of a stream.
func StreamExtents(r io.Reader) Extents {
	return func(yield func(Extent, error) bool) {
		buf := make([]byte, bufferSize)
		for offset := int64(0); ; offset += int64(len(buf)) {
			var n int
			var err error
			// Not io.ReadFull, which could not tell the stream's end from its own io.ErrUnexpectedEOF.
			for read := 0; n < len(buf) && err == nil; n += read {
				read, err = r.Read(buf[n:])
			}
			if err != nil && !errors.Is(err, io.EOF) {
				yield(Extent{}, err)
				return
			}
			if n > 0 && !yield(Extent{offset, buf[:n]}, nil) || err != nil {
				return
			}
		}
	}
}

// FileExtents yields a file without its holes.
func FileExtents(ctx context.Context, f *os.File) Extents {
	return func(yield func(Extent, error) bool) {
		buf := make([]byte, ExtentSize)
		for offset := int64(0); ; offset += ExtentSize {
			data, err := f.Seek(offset, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) {
				return
			}
			n := 0
			if err == nil {
				offset = data - data%BlockSize
				n, err = f.ReadAt(buf, offset)
			}
			if err == nil || errors.Is(err, io.EOF) {
				err = context.Cause(ctx)
			}
			if !yield(Extent{offset, buf[:n]}, err) || err != nil {
				return
			}
		}
	}
}

// Stream reads extents as a stream of at least that size. Closing it stops them.
func Stream(content Extents, size units.Bytes) io.ReadCloser {
	s := &stream{size: int64(size)}
	s.next, s.stop = iter.Pull2(content)
	return s
}

type stream struct {
	next         func() (Extent, error, bool)
	stop         func()
	offset, size int64
	pending      Extent
	err          error
}

func (s *stream) Read(p []byte) (n int, err error) {
	for s.err == nil && len(s.pending.Data) == 0 {
		var more bool
		s.pending, s.err, more = s.next()
		if !more {
			s.pending, s.err = Extent{Offset: s.size}, io.EOF
		}
	}
	switch gap := s.pending.Offset - s.offset; {
	case s.err != nil && (gap <= 0 || !errors.Is(s.err, io.EOF)):
		return 0, s.err
	case gap > 0:
		n = int(min(gap, int64(len(p))))
		clear(p[:n])
	default:
		n = copy(p, s.pending.Data)
		s.pending = Extent{s.pending.Offset + int64(n), s.pending.Data[n:]}
	}
	s.offset += int64(n)
	return n, nil
}

func (s *stream) Close() error {
	s.stop()
	return nil
}

// Counted calls add with the size of each extent.
func Counted(content Extents, add func(units.Bytes)) Extents {
	return func(yield func(Extent, error) bool) {
		for e, err := range content {
			add(units.Bytes(len(e.Data)))
			if !yield(e, err) {
				return
			}
		}
	}
}

// While ends the extents with the first error of check, which it calls for each.
func While(content Extents, check func() error) Extents {
	return func(yield func(Extent, error) bool) {
		for e, err := range content {
			if err == nil {
				err = check()
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
	}
}

// Verify reads the parts of m, which is the reader's manifest or part of it, and fails if one is damaged.
func Verify(ctx context.Context, from Reader, m Manifest) error {
	for _, p := range m.Parts {
		for _, err := range from.Read(ctx, p.Name) {
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Copy verifies and copies the parts of m, and commits it. It calls progress with each amount that it has read.
func Copy(ctx context.Context, to Writer, from Reader, m *Manifest, progress func(units.Bytes)) error {
	for _, p := range m.Parts {
		if err := to.Write(ctx, p.Name, p.Size, Counted(from.Read(ctx, p.Name), progress)); err != nil {
			return err
		}
	}
	return to.Commit(ctx, m)
}
