// Package container holds the recipes of the container images that run Bellows on a cluster.
package container

import (
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/internal/ociimage"
	"github.com/bellows-vm/bellows/internal/runnerpod"
)

// Recipe describes an image.
type Recipe struct {
	// Name is the part after "bellows-" in the image's name.
	Name string

	user string
	env  []string
	// base makes the cached layers under the programs, those that change least first.
	base []func(context.Context, Workshop) (ociimage.Layer, error)
	// programs are paths in the image. The first is the entry point.
	programs []string
}

// Recipes lists every image.
var Recipes = []Recipe{
	{
		Name:     "runner",
		env:      []string{"PATH=/usr/bin:" + path.Dir(runnerpod.RunnerPath)},
		base:     []func(context.Context, Workshop) (ociimage.Layer, error){systemLayer, kernelLayer},
		programs: []string{runnerpod.RunnerPath, runnerpod.AgentPath},
	},
	{Name: "controller", user: "65532:65532", programs: []string{"/bellows-controller"}},
	{Name: "node", programs: []string{"/bellows-node", "/bellows-disk"}},
}

// Workshop is where images are made.
type Workshop struct {
	// Bin holds the compiled programs.
	Bin string
	// Cache holds the guest kernels, and keeps the layers that are slow to make.
	Cache string
	// Scratch takes the other layers, and must outlast the use of the images.
	Scratch  string
	Progress io.Writer
}

// Build makes the image.
func (r Recipe) Build(ctx context.Context, w Workshop) (v1.Image, error) {
	// The programs are made first, so that a missing one is noticed before any download.
	top, err := ociimage.WriteLayer(ctx, filepath.Join(w.Scratch, r.Name+".tar.gz"), func(t *ociimage.Tar) error {
		for _, program := range r.programs {
			if err := t.Copy(program, 0o755, filepath.Join(w.Bin, path.Base(program))); err != nil {
				return fmt.Errorf("add %s: %w", program, err)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	layers := make([]ociimage.Layer, len(r.base))
	for i, build := range r.base {
		layers[i], err = build(ctx, w)
		if err != nil {
			return nil, err
		}
	}
	return ociimage.New(v1.Config{User: r.user, Env: r.env, Entrypoint: r.programs[:1]}, append(layers, top)...)
}
