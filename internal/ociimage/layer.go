package ociimage

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"
)

// Layer is a compressed tar file and its digests. Its JSON lets a cache keep those.
type Layer struct {
	Path   string  `json:"-"`
	Size   int64   `json:"size"`
	Digest v1.Hash `json:"digest"`
	DiffID v1.Hash `json:"diffID"`
}

// WriteLayer writes a layer to path, which should be in a scratch directory. It compresses for
// speed, and with gzip because every container runtime reads that.
func WriteLayer(ctx context.Context, path string, fill func(*Tar) error) (Layer, error) {
	file, err := os.Create(path)
	if err != nil {
		return Layer{}, err
	}
	defer file.Close()
	digest, diffID := sha256.New(), sha256.New()
	buffered := bufio.NewWriterSize(io.MultiWriter(file, digest), 1<<20)
	compressed, err := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	if err != nil {
		return Layer{}, err
	}
	archive := newTar(ctx, io.MultiWriter(compressed, diffID))
	if err := fill(archive); err != nil {
		return Layer{}, err
	}
	if err := errors.Join(archive.w.Close(), compressed.Close(), buffered.Flush()); err != nil {
		return Layer{}, err
	}
	info, err := file.Stat()
	if err != nil {
		return Layer{}, err
	}
	return Layer{Path: path, Size: info.Size(), Digest: sum(digest), DiffID: sum(diffID)}, file.Close()
}

func sum(h hash.Hash) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(h.Sum(nil))}
}

// blob is a Layer as go-containerregistry wants it.
type blob struct{ layer Layer }

func (b blob) Digest() (v1.Hash, error)            { return b.layer.Digest, nil }
func (b blob) DiffID() (v1.Hash, error)            { return b.layer.DiffID, nil }
func (b blob) Size() (int64, error)                { return b.layer.Size, nil }
func (b blob) MediaType() (types.MediaType, error) { return types.OCILayer, nil }
func (b blob) Compressed() (io.ReadCloser, error)  { return os.Open(b.layer.Path) }
