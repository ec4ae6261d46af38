package ociimage

import (
	"context"
	"encoding/json"
	"io"
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// WriteArchive writes an OCI layout as a tar file, with the image named so that
// `ctr images import` files it where a kubelet will look for tag.
func WriteArchive(ctx context.Context, w io.Writer, tag name.Tag, image v1.Image) error {
	archive := newTar(ctx, w)
	if err := archive.File("oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`)); err != nil {
		return err
	}
	if err := writeManifest(archive, runtimeName(tag), image); err != nil {
		return err
	}
	layers, err := image.Layers()
	if err != nil {
		return err
	}
	config, err := partial.ConfigLayer(image)
	if err != nil {
		return err
	}
	for _, content := range append([]v1.Layer{config}, layers...) {
		if err := writeBlob(archive, content); err != nil {
			return err
		}
	}
	return archive.w.Close()
}

// runtimeName spells a name in full, as container runtimes do: pg is docker.io/library/pg:latest.
func runtimeName(tag name.Tag) string {
	if rest, ok := strings.CutPrefix(tag.Name(), name.DefaultRegistry+"/"); ok {
		return "docker.io/" + rest
	}
	return tag.Name()
}

// writeManifest adds the image's manifest, and the index that gives it a name.
func writeManifest(archive *Tar, fullName string, image v1.Image) error {
	manifest, err := image.RawManifest()
	if err != nil {
		return err
	}
	digest, err := image.Digest()
	if err != nil {
		return err
	}
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex,
		Manifests: []v1.Descriptor{{
			MediaType: types.OCIManifestSchema1, Digest: digest, Size: int64(len(manifest)), Platform: &platform,
			Annotations: map[string]string{"io.containerd.image.name": fullName, "org.opencontainers.image.ref.name": fullName},
		}}})
	if err != nil {
		return err
	}
	if err := archive.File("index.json", 0o644, index); err != nil {
		return err
	}
	return archive.File(blobPath(digest), 0o644, manifest)
}

func writeBlob(archive *Tar, layer v1.Layer) error {
	d, err := partial.Descriptor(layer)
	if err != nil {
		return err
	}
	content, err := layer.Compressed()
	if err != nil {
		return err
	}
	defer content.Close()
	return archive.stream(blobPath(d.Digest), 0o644, d.Size, content)
}

func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }
