package source

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// SaveForDocker writes the image as `docker save` would. The tarball package could, but it
// reads each layer several times and compresses it.
func (i Image) SaveForDocker(ctx context.Context, file, tag string) (err error) {
	out, err := os.Create(file)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	archive := tar.NewWriter(out)
	manifest := tarball.Descriptor{Config: "config.json", RepoTags: []string{tag}}
	config := v1.ConfigFile{
		OS: Platform.OS, Architecture: Platform.Architecture, Config: i.Config, RootFS: v1.RootFS{Type: "layers"},
	}
	for n, layer := range i.Layers {
		name := fmt.Sprintf("%d.tar", n)
		diffID, err := addLayer(ctx, archive, name, layer, file+".layer")
		if err != nil {
			return fmt.Errorf("read layer %d: %w", n+1, err)
		}
		manifest.Layers = append(manifest.Layers, name)
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, diffID)
		config.History = append(config.History, v1.History{})
	}
	return errors.Join(addJSON(archive, manifest.Config, config),
		addJSON(archive, "manifest.json", tarball.Manifest{manifest}), archive.Close())
}

// addLayer goes by way of the file spool, since a tar header needs the size first.
func addLayer(
	ctx context.Context, archive *tar.Writer, name string, layer Layer, spool string,
) (diffID v1.Hash, err error) {
	f, err := os.Create(spool)
	if err != nil {
		return diffID, err
	}
	defer os.Remove(spool)
	defer f.Close()
	var size int64
	err = layer.Read(ctx, io.Discard, func(r io.Reader) (err error) {
		diffID, size, err = v1.SHA256(io.TeeReader(r, f))
		return err
	})
	if err == nil {
		err = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size})
	}
	if err == nil {
		_, err = io.Copy(archive, io.NewSectionReader(f, 0, size))
	}
	return diffID, err
}

func addJSON(archive *tar.Writer, name string, value any) error {
	data, err := json.Marshal(value)
	if err == nil {
		err = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data))})
	}
	if err == nil {
		_, err = archive.Write(data)
	}
	return err
}
