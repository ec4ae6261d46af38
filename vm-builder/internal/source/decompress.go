package source

import (
	"bufio"
	"compress/bzip2"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// decompress recognises the compression by content, because media types and file names
// are often wrong about it.
func decompress(r io.Reader) (io.ReadCloser, error) {
	const tarMagic, tarMagicOffset = "ustar", 257
	buffered := bufio.NewReaderSize(r, 256<<10)
	// A short or failing stream is reported by whoever reads it next.
	peeked, _ := buffered.Peek(tarMagicOffset + len(tarMagic))

	switch head := string(peeked); {
	case strings.HasSuffix(head, tarMagic):
		// A tar archive starts with a file name, which could look like any of the below.
	case strings.HasPrefix(head, "\x1f\x8b"):
		return gzip.NewReader(buffered)
	case strings.HasPrefix(head, "\x28\xb5\x2f\xfd"):
		// Without goroutines, the decoder has stopped reading r whenever its Read returns.
		d, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return d.IOReadCloser(), nil
	case strings.HasPrefix(head, "\xfd7zXZ\x00"):
		d, err := xz.NewReader(buffered)
		return io.NopCloser(d), err
	case strings.HasPrefix(head, "BZh"):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	}
	return io.NopCloser(buffered), nil
}
