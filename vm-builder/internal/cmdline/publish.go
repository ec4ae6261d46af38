package cmdline

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/internal/ociimage"
	"github.com/bellows-vm/bellows/vm-builder/internal/build"
	"github.com/bellows-vm/bellows/vm-builder/internal/ociform"
	"github.com/bellows-vm/bellows/vm-builder/internal/progress"
	"github.com/bellows-vm/bellows/vm-builder/internal/scratch"
	"github.com/bellows-vm/bellows/vm-builder/internal/store"
	"github.com/bellows-vm/bellows/vm-builder/internal/tool"
)

// withOCIForm lends use the OCI form of a stored image, and the directory that it lives in.
func (inv invocation) withOCIForm(
	ctx context.Context, images *store.Store, record store.Record, use func(*scratch.Dir, v1.Image) error,
) error {
	work, err := scratch.New(images.TempDir())
	if err != nil {
		return err
	}
	defer work.Remove()
	inv.request.Progress.Step("Compressing the disk")
	image, err := ociform.Wrap(ctx, work.Path, images.DiskPath(record), record.Digest, record.Config.FormatVersion)
	if err != nil {
		return work.Explain(err)
	}
	return use(work, image)
}

// publish writes an image to archive, unless that is nil, and pushes it if asked to.
func (inv invocation) publish(
	ctx context.Context, image v1.Image, archive *build.File, results progress.Reporter,
) error {
	tag, err := name.NewTag(inv.dst)
	if err != nil {
		return err
	}
	if archive != nil {
		if err := archive.Fill(func(w io.Writer) error { return ociimage.WriteArchive(ctx, w, tag, image) }); err != nil {
			return err
		}
		results.Step("Wrote %s", inv.archive)
	}
	if !inv.push {
		return nil
	}
	inv.request.Progress.Step("Pushing %s", inv.name)
	digest, err := push(ctx, tag, image)
	if err != nil {
		return fmt.Errorf("%s is stored, but was not pushed: %w", inv.name, err)
	}
	results.Step("Pushed %s@%s", inv.name, digest)
	return nil
}

func push(ctx context.Context, tag name.Tag, image v1.Image) (v1.Hash, error) {
	switch err := ociimage.Push(ctx, tag, image); {
	case err == nil:
		return image.Digest()
	case ctx.Err() != nil:
		return v1.Hash{}, ctx.Err()
	default:
		// A proxy may answer with a whole web page.
		return v1.Hash{}, errors.New(tool.Summary(err.Error()))
	}
}
