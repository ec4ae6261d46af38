package rootfs

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/bellows-vm/bellows/proto/units"
)

// Content is the data of a regular file.
type Content struct {
	// Path is a file on the host.
	Path string
	// Allocated is the size without the holes.
	Allocated units.Bytes
}

const chunkSize = 128 << 10

var zeros [chunkSize]byte

// spool keeps contents in numbered files.
type spool struct {
	dir   string
	count int
	chunk [chunkSize]byte
}

func (s *spool) write(r io.Reader) (Content, error) {
	s.count++
	path := filepath.Join(s.dir, strconv.Itoa(s.count))
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return Content{}, err
	}
	allocated, err := s.copySparse(f, r)
	return Content{Path: path, Allocated: allocated}, errors.Join(err, f.Close())
}

// copySparse leaves holes for zeros. Layers store sparse files in full, and one such as /var/log/lastlog can be
// gigabytes.
func (s *spool) copySparse(f *os.File, r io.Reader) (allocated units.Bytes, err error) {
	var size int64
	for {
		n, err := fill(s.chunk[:], r)
		if err != nil {
			return 0, err
		}
		if !bytes.Equal(s.chunk[:n], zeros[:n]) {
			if _, err := f.WriteAt(s.chunk[:n], size); err != nil {
				return 0, err
			}
			allocated += units.Bytes(n)
		}
		size += int64(n)
		if n < chunkSize {
			break
		}
	}
	if int64(allocated) < size {
		err = f.Truncate(size)
	}
	return allocated, err
}

// fill reads until p is full or r ends. io.ReadFull would report a short file in the same
// way as archive/tar reports a truncated archive.
func fill(p []byte, r io.Reader) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = r.Read(p[n:])
		n += more
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}
