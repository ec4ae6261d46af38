package migrate

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

type extent struct{ Offset, Length int64 }

// sendSparse writes a file to a stream.
func sendSparse(stream io.Writer, f *os.File) error {
	size, err := f.Seek(0, io.SeekEnd)
	for end := int64(0); err == nil; {
		var start int64
		start, err = f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return binary.Write(stream, binary.BigEndian, extent{Offset: size})
		} else if err == nil {
			end, err = f.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			err = binary.Write(stream, binary.BigEndian, extent{start, end - start})
		}
		if err == nil {
			_, err = io.CopyN(stream, io.NewSectionReader(f, start, end-start), end-start)
		}
	}
	return err
}

// sendDense is Send for so many bytes of content that is not a file.
func sendDense(stream io.Writer, content io.Reader, size int64) error {
	if size > 0 {
		err := binary.Write(stream, binary.BigEndian, extent{Length: size})
		if err == nil {
			_, err = io.CopyN(stream, content, size)
		}
		if err != nil {
			return err
		}
	}
	return binary.Write(stream, binary.BigEndian, extent{Offset: size})
}

// receiveSparse replaces the content of a file, durably, with what Send wrote.
func receiveSparse(f *os.File, stream io.Reader) error {
	if err := f.Truncate(0); err != nil {
		return err
	}
	for end := int64(0); ; {
		e, err := readExtent(stream, end)
		if err != nil {
			return err
		}
		if e.Length == 0 {
			return errors.Join(f.Truncate(e.Offset), f.Sync())
		}
		if _, err := io.CopyN(io.NewOffsetWriter(f, e.Offset), stream, e.Length); err != nil {
			return err
		}
		end = e.Offset + e.Length
	}
}

// readExtent reads the one that follows a file's content up to end.
func readExtent(stream io.Reader, end int64) (e extent, err error) {
	err = binary.Read(stream, binary.BigEndian, &e)
	if err == nil && (e.Offset < end || e.Length < 0 || e.Offset+e.Length < e.Offset) {
		err = fmt.Errorf("%d bytes at offset %d are out of order", e.Length, e.Offset)
	}
	return e, err
}

// newDenseReader returns the content of one file in a stream, with zeros for its holes.
func newDenseReader(stream io.Reader) io.Reader { return &denseReader{stream: stream} }

type denseReader struct {
	stream io.Reader
	// at is how much has been read, and next the extent that it is in or before, once begun.
	at    int64
	next  extent
	begun bool
}

func (d *denseReader) Read(data []byte) (n int, err error) {
	switch end := d.next.Offset + d.next.Length; {
	case d.at < d.next.Offset:
		n = int(min(int64(len(data)), d.next.Offset-d.at))
		clear(data[:n])
	case d.at < end:
		n, err = io.LimitReader(d.stream, end-d.at).Read(data)
	case d.begun && d.next.Length == 0:
		return 0, io.EOF
	default:
		d.begun = true
		d.next, err = readExtent(d.stream, end)
	}
	d.at += int64(n)
	if errors.Is(err, io.EOF) {
		err = errors.New("the stream ends amid a file")
	}
	return n, err
}
