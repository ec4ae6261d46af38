package installed

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/bellows-vm/bellows/internal/ociimage"
	"github.com/bellows-vm/bellows/internal/runnerpod"
)

// HoldableRunner is a runnerImage whose runner has failpoints.
const HoldableRunner = "localhost/holdable-runner:1"

// LoadHoldableRunner gives the nodes that image, by way of files in scratch. Its failpoints are
// armed in the directory of the VM's disk of that name.
func (c *Cluster) LoadHoldableRunner(ctx context.Context, disk, scratch string) error {
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-tags=failpoints", "-ldflags=-s -w", "-o", scratch,
		"./runner/cmd/bellows-runner")
	build.Dir, build.Env = c.root, append(os.Environ(), "CGO_ENABLED=0")
	_, err1 := Output(build)
	_, err2 := Output(exec.CommandContext(ctx, "tar", "-C", scratch, "-xf",
		filepath.Join(c.root, "bin", "images", "runner.tar")))
	image, err3 := onlyImage(scratch)
	layer, err4 := ociimage.WriteLayer(ctx, filepath.Join(scratch, "layer"), func(t *ociimage.Tar) error {
		return t.Copy(runnerpod.RunnerPath, 0o755, filepath.Join(scratch, "bellows-runner"))
	})
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	file, err := image.ConfigFile()
	if err != nil {
		return err
	}
	file.Config.Env = append(file.Config.Env, "BELLOWS_FAILPOINTS="+filepath.Join(runnerpod.DisksDir, disk))
	image, err = mutate.Config(image, file.Config)
	if err == nil {
		image, err = ociimage.Append(image, layer)
	}
	if err != nil {
		return err
	}
	return c.loadImage(ctx, image, HoldableRunner, scratch)
}

// onlyImage returns the one image of an OCI layout.
func onlyImage(dir string) (v1.Image, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	return index.Image(manifest.Manifests[0].Digest)
}

// archive writes an image as an archive, under a name.
func archive(ctx context.Context, image v1.Image, as, path string) error {
	tag, err := name.NewTag(as)
	if err != nil {
		return err
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(ociimage.WriteArchive(ctx, f, tag, image), f.Close())
}
