// Package sparse copies a file over a stream, without its holes. The stream is extents, each an
// offset and a length and then that many bytes. One of no length ends it, at the file's size.
package sparse

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

type extent struct{ Offset, Length int64 }

// Send writes a file to a stream.
func Send(stream io.Writer, f *os.File) error {
	size, err := f.Seek(0, io.SeekEnd)
	for end := int64(0); err == nil; {
		var start int64
		if start, err = f.Seek(end, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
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

// Receive replaces the content of a file, durably, with what Send wrote.
func Receive(f *os.File, stream io.Reader) error {
	if err := f.Truncate(0); err != nil {
		return err
	}
	for end := int64(0); ; {
		var e extent
		if err := binary.Read(stream, binary.BigEndian, &e); err != nil {
			return err
		}
		if e.Offset < end || e.Length < 0 || e.Offset+e.Length < e.Offset {
			return fmt.Errorf("%d bytes at offset %d are out of order", e.Length, e.Offset)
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
