package cluster

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sync/errgroup"

	"github.com/bellows-vm/bellows/internal/fixture"
)

const (
	// BusyboxImage is on every node from the start.
	BusyboxImage = "localhost/busybox:1"
	// pauseImage is also named in containerd.toml.
	pauseImage = "localhost/pause:1"
	// pauseScript holds a pod's namespaces, and reaps orphans while it waits.
	pauseScript = `trap exit TERM INT; while :; do sleep 86400 & wait; done`
)

// Load imports archives of images into every node that is alive, under the names that they
// have in the archives.
func (c *Cluster) Load(ctx context.Context, ociArchives ...string) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, node := range c.nodes() {
		if !c.alive(node.name) {
			continue
		}
		group.Go(func() error {
			for _, archive := range ociArchives {
				if err := c.load(ctx, node, archive); err != nil {
					return fmt.Errorf("load %s into %s: %w", archive, node.name, err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (c *Cluster) load(ctx context.Context, node machine, archive string) error {
	// The node may see something else at that path.
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	cmd := c.Command(ctx, node.name, c.state.Programs["ctr"], "--namespace=k8s.io", "images", "import", "-")
	cmd.Stdin = file
	return run(cmd)
}

func (s *startup) loadBaseImages(ctx context.Context) error {
	archive := s.path("base-images.tar")
	if err := writeBaseImages(ctx, archive); err != nil {
		return err
	}
	for _, node := range s.nodes() {
		if err := s.await(ctx, component{node.name, "containerd"},
			s.succeeds(node, s.state.Programs["ctr"], "version")); err != nil {
			return err
		}
	}
	return s.Load(ctx, archive)
}

func writeBaseImages(ctx context.Context, archive string) error {
	busybox, err := busyboxImage(ctx)
	if err != nil {
		return err
	}
	pause, err := mutate.Config(busybox,
		v1.Config{Env: []string{"PATH=/bin"}, User: "65535:65535", Entrypoint: []string{"sh", "-c", pauseScript}})
	if err != nil {
		return err
	}
	return tarball.MultiRefWriteToFile(archive, map[name.Reference]v1.Image{
		name.MustParseReference(BusyboxImage): busybox,
		name.MustParseReference(pauseImage):   pause,
	})
}

func busyboxImage(ctx context.Context) (v1.Image, error) {
	source, err := fixture.BusyboxImage(ctx)
	if err != nil {
		return nil, err
	}
	index, err := layout.ImageIndexFromPath(strings.TrimPrefix(source, "oci:"))
	if err != nil {
		return nil, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	return index.Image(manifest.Manifests[0].Digest)
}
