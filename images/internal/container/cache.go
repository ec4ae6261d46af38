package container

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/bellows-vm/bellows/internal/cachedir"
	"github.com/bellows-vm/bellows/internal/ociimage"
)

// cached returns the named layer, which fill makes if it is not in the cache.
func (w Workshop) cached(
	ctx context.Context, name string, fill func(t *ociimage.Tar, scratch string) error,
) (ociimage.Layer, error) {
	const content, digests = "layer.tar.gz", "layer.json"
	dir := filepath.Join(w.Cache, "layers", name)
	err := cachedir.Ensure(ctx, dir, w.Progress, func(d *cachedir.Draft) error {
		layer, err := ociimage.WriteLayer(ctx, filepath.Join(d.Out, content),
			func(t *ociimage.Tar) error { return fill(t, d.Scratch) })
		if err != nil {
			return err
		}
		data, err := json.Marshal(layer)
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(d.Out, digests), data, 0o644)
	})
	if err != nil {
		return ociimage.Layer{}, err
	}
	layer := ociimage.Layer{Path: filepath.Join(dir, content)}
	data, err := os.ReadFile(filepath.Join(dir, digests))
	if err == nil {
		err = json.Unmarshal(data, &layer)
	}
	if err != nil {
		return ociimage.Layer{}, fmt.Errorf("%s is damaged (%w): remove it", dir, err)
	}
	return layer, nil
}
