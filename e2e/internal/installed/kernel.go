package installed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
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
	image, err1 := ociimage.New(v1.Config{}, layer)
	tag, err2 := name.NewTag(Kernel)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	f, err := os.Create(filepath.Join(scratch, "kernel.tar"))
	if err != nil {
		return err
	}
	if err := errors.Join(ociimage.WriteArchive(ctx, f, tag, image), f.Close()); err != nil {
		return err
	}
	return c.Load(ctx, f.Name())
}
