package source

import (
	"bufio"
	"cmp"
	"compress/bzip2"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// Layer is a tar archive, perhaps compressed.
type Layer struct {
	// Size is the number of stored bytes, or 0 if that is unknown.
	Size int64

	open func() (io.ReadCloser, error)
	// digest covers the stored bytes and diffID the tar stream. Either may be unknown.
	digest, diffID v1.Hash
}

// Read streams the uncompressed archive to consume, and the stored bytes to meter. The
// digests are known to match only once Read has returned nil.
func (l Layer) Read(ctx context.Context, meter io.Writer, consume func(io.Reader) error) error {
	blob, err := l.open()
	if err != nil {
		return err
	}
	defer blob.Close()

	stored := newVerifier(io.TeeReader(interruptible{ctx, blob}, meter), l.digest)
	return stored.feed(func(r io.Reader) error {
		archive, err := decompress(r)
		if err != nil {
			return err
		}
		defer archive.Close()
		if l.diffID == l.digest { // Do not hash the same bytes twice.
			return newVerifier(archive, v1.Hash{}).feed(consume)
		}
		return newVerifier(archive, l.diffID).feed(consume)
	})
}

// interruptible ends a long read from a local file when its context does.
type interruptible struct {
	ctx context.Context
	r   io.Reader
}

func (i interruptible) Read(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	return i.r.Read(p)
}

// verifier hashes what is read through it.
type verifier struct {
	r    io.Reader
	want v1.Hash
	hash hash.Hash
	err  error
}

// newVerifier accepts any content if want is zero.
func newVerifier(r io.Reader, want v1.Hash) *verifier {
	v := &verifier{r: r, want: want}
	if want != (v1.Hash{}) {
		v.hash, v.err = v1.Hasher(want.Algorithm)
		v.r = io.TeeReader(r, v.hash)
	}
	return v
}

func (v *verifier) Read(p []byte) (n int, _ error) {
	if v.err == nil {
		n, v.err = v.r.Read(p)
	}
	return n, v.err
}

// feed passes the stream to consume and verifies it. Corruption first shows up as a parse error in consume, so a wrong
// digest takes precedence over consume's error.
func (v *verifier) feed(consume func(io.Reader) error) error {
	err := consume(v)
	if _, hostFailed := errors.AsType[*fs.PathError](err); hostFailed {
		return err
	}
	return cmp.Or(v.finish(), err)
}

// finish reads the rest, such as the padding after a tar archive, and compares.
func (v *verifier) finish() error {
	if _, err := io.Copy(io.Discard, v); err != nil {
		return corrupt(err)
	}
	if v.hash != nil && hex.EncodeToString(v.hash.Sum(nil)) != v.want.Hex {
		return corrupt(fmt.Errorf("it does not match its digest %s", v.want))
	}
	return nil
}

func corrupt(cause error) error {
	return fmt.Errorf("corrupt or truncated (%w): fetch or export the source again", cause)
}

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
