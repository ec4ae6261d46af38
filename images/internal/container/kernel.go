package container

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/bellows-vm/bellows/internal/cachedir"
	"github.com/bellows-vm/bellows/internal/kernel"
	"github.com/bellows-vm/bellows/internal/ociimage"
	"github.com/bellows-vm/bellows/internal/runnerpod"
)

func kernelLayer(ctx context.Context, w Workshop) (ociimage.Layer, error) {
	bundle, err := kernel.Best(w.Cache)
	if err != nil {
		return ociimage.Layer{}, err
	}
	fmt.Fprintf(w.Progress, "Guests will boot Linux %s (%s)\n", bundle.Release, bundle.Name)
	key := cachedir.Key(runnerpod.KernelDir, bundle.Name, bundle.Release, bundle.Inputs)
	return w.cached(ctx, "kernel-"+key, func(t *ociimage.Tar, _ string) error {
		return fs.WalkDir(os.DirFS(bundle.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			return t.Copy(path.Join(runnerpod.KernelDir, name), 0o644, filepath.Join(bundle.Dir, name))
		})
	})
}
