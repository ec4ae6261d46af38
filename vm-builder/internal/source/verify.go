package source

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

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

// feed passes the stream to consume and verifies it. Damage first shows as nonsense to
// consume, so a wrong digest is reported in preference to consume's error.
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
	return fmt.Errorf("corrupt or cut short (%w): fetch or export the source again", cause)
}
