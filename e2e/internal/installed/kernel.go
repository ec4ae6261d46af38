package installed

import (
	"context"
	"fmt"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/internal/dirs"
	"github.com/bellows-vm/bellows/internal/kernel"
	"github.com/bellows-vm/bellows/internal/ociimage"
)

// Kernel is a kernelImage with the tuned kernel, which needs no modules.
const Kernel = "localhost/kernel:1"

// LoadKernel gives the nodes the image Kernel, by way of files in scratch.
func (c *Cluster) LoadKernel(ctx context.Context, scratch string) error {
	cache, err := dirs.Cache()
	if err != nil {
		return err
	}
	bundle, err := kernel.Open(kernel.Dir(cache, kernel.Tuned))
	if err != nil {
		return fmt.Errorf("%w: run make kernel", err)
	}
	layer, err := ociimage.WriteLayer(ctx, filepath.Join(scratch, "layer"), func(t *ociimage.Tar) error {
		return t.Copy("/vmlinuz", 0o644, bundle.Image())
	})
	if err != nil {
		return err
	}
	image, err := ociimage.New(v1.Config{}, layer)
	if err != nil {
		return err
	}
	return c.loadImage(ctx, image, Kernel, scratch)
}

func (c *Cluster) loadImage(ctx context.Context, image v1.Image, name, scratch string) error {
	path := filepath.Join(scratch, "image.tar")
	if err := archive(ctx, image, name, path); err != nil {
		return err
	}
	return c.Load(ctx, path)
}
