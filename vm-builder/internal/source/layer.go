package source

import (
	"context"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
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
		if l.diffID == l.digest { // Hashing the same bytes twice would show nothing new.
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
