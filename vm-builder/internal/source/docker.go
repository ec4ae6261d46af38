package source

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/bellows-vm/bellows/vm-builder/internal/tool"
)

const savedImage = "docker-image.tar"

func resolveDockerArchive(ctx context.Context, file string) (Snapshot, error) {
	archive, id, err := statArchive(file)
	return Snapshot{ID: id, Open: func(dir string) (Image, error) {
		// Layers are found by seeking, which `docker save | gzip` does not allow.
		plain := filepath.Join(dir, savedImage)
		if err := archive.Read(ctx, io.Discard, func(r io.Reader) error { return save(r, plain) }); err != nil {
			return Image{}, err
		}
		return OpenDockerArchive(plain)
	}}, err
}

func resolveDockerDaemon(ctx context.Context, reference string) (Snapshot, error) {
	var id strings.Builder
	inspect := tool.Call{Args: []string{"image", "inspect", "--format", "{{.Id}}", "--", reference}, Stdout: &id}
	if _, err := tool.Docker.Run(ctx, inspect); err != nil {
		return Snapshot{}, err
	}
	// Saving by ID gives one image, and the one just seen, even if the tag moves meanwhile.
	imageID := strings.TrimSpace(id.String())
	return Snapshot{ID: imageID, Open: func(dir string) (Image, error) {
		if _, err := tool.Docker.Run(ctx,
			tool.Call{Dir: dir, Args: []string{"save", "--output", savedImage, imageID}}); err != nil {
			return Image{}, err
		}
		return OpenDockerArchive(filepath.Join(dir, savedImage))
	}}, nil
}

// OpenDockerArchive reads the uncompressed output of `docker save`.
func OpenDockerArchive(file string) (Image, error) {
	img, err := tarball.ImageFromPath(file, nil)
	if err != nil {
		return Image{}, fmt.Errorf("not what `docker save` writes for one image (%w): for the output of `docker export`, "+
			"use rootfs:FILE", err)
	}
	layers, err := img.Layers()
	if err != nil {
		return Image{}, err
	}
	image, err := fromConfig(img, len(layers))
	if err != nil {
		return Image{}, err
	}
	// This format has no digests of stored layers, and asking for one would compress the layer.
	for i, layer := range layers {
		image.Layers[i].open = layer.Uncompressed
	}
	return image, nil
}
