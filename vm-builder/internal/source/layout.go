package source

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

func resolveLayout(dir string) (Snapshot, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return Snapshot{}, fmt.Errorf("not an OCI layout: %w", err)
	}
	images := map[v1.Hash]v1.Image{}
	if err := collectImages(index, images); err != nil {
		return Snapshot{}, err
	}
	if len(images) != 1 {
		return Snapshot{}, fmt.Errorf("the layout contains %d images for %s: export exactly one", len(images), Platform)
	}
	digest := slices.Collect(maps.Keys(images))[0]
	return Snapshot{ID: digest.String(), Open: func(string) (Image, error) {
		if err := verify("the manifest", images[digest].RawManifest, digest); err != nil {
			return Image{}, err
		}
		return fromManifest(images[digest])
	}}, nil
}

// collectImages adds the images under index that may be for Platform.
func collectImages(index v1.ImageIndex, images map[v1.Hash]v1.Image) error {
	manifest, err := index.IndexManifest()
	if err != nil {
		return fmt.Errorf("read the index: %w", err)
	}
	for _, d := range manifest.Manifests {
		switch {
		case d.Platform != nil && !d.Platform.Satisfies(Platform):
		case d.MediaType.IsImage():
			images[d.Digest], err = index.Image(d.Digest)
			if err != nil {
				return err
			}
		case d.MediaType.IsIndex():
			nested, err := index.ImageIndex(d.Digest)
			if err != nil {
				return err
			}
			// This also rules out an index that contains itself.
			if err := verify("the index", nested.RawManifest, d.Digest); err != nil {
				return err
			}
			if err := collectImages(nested, images); err != nil {
				return err
			}
		}
	}
	return nil
}

func resolveOCIArchive(ctx context.Context, file string) (Snapshot, error) {
	archive, id, err := statArchive(file)
	return Snapshot{ID: id, Open: func(dir string) (Image, error) {
		dir = filepath.Join(dir, "layout")
		if err := archive.Read(ctx, io.Discard, func(r io.Reader) error { return extractLayout(r, dir) }); err != nil {
			return Image{}, err
		}
		if _, err := os.Stat(filepath.Join(dir, "index.json")); err != nil {
			return Image{}, errors.New("not an OCI archive (it has no index.json): try docker-archive:FILE or rootfs:FILE")
		}
		snapshot, err := resolveLayout(dir)
		if err != nil {
			return Image{}, err
		}
		return snapshot.Open(dir)
	}}, err
}

// extractLayout writes only the index and the blobs, as regular files under dir.
func extractLayout(r io.Reader, dir string) error {
	for archive := tar.NewReader(r); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("not a valid tar archive: %w", err)
		}
		name := path.Clean("/" + h.Name)
		isBlob, _ := path.Match("/blobs/*/*", name)
		if h.Typeflag == tar.TypeReg && (isBlob || name == "/index.json") {
			if err := save(archive, filepath.Join(dir, name)); err != nil {
				return err
			}
		}
	}
}
