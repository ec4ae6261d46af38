package cmdline

import (
	"context"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/bellows-vm/bellows/vm-builder/internal/engine"
	"github.com/bellows-vm/bellows/vm-builder/internal/scratch"
	"github.com/bellows-vm/bellows/vm-builder/internal/source"
	"github.com/bellows-vm/bellows/vm-builder/internal/store"
	"github.com/bellows-vm/bellows/vm-builder/internal/tool"
)

// diskLabel tells which disk an image in Docker holds, so that it is not loaded twice.
const diskLabel = "vm.neon.tech/disk-digest"

// sourceInDocker prefers Docker's copy of a reference, which `docker build` may just have
// made and no registry has.
func (inv invocation) sourceInDocker(ctx context.Context) source.Ref {
	if from := inv.request.Source; from.Remote() && !inv.request.Pull {
		local, image := from.InDocker()
		// With one name for --src and --dst, Docker's copy is the last build's result.
		if labels, found := engine.DockerLabels(ctx, image); found && labels[diskLabel] == "" {
			return local
		}
	}
	return inv.request.Source
}

// tagInDocker gives Docker the OCI form of a stored image.
func (inv invocation) tagInDocker(ctx context.Context, images *store.Store, record store.Record) error {
	if labels, _ := engine.DockerLabels(ctx, string(inv.name)); labels[diskLabel] == record.Digest.String() {
		return nil
	}
	return inv.withOCIForm(ctx, images, record, func(work *scratch.Dir, image v1.Image) error {
		inv.request.Progress.Step("Loading the image into Docker")
		return loadIntoDocker(ctx, work, image, record)
	})
}

func loadIntoDocker(ctx context.Context, work *scratch.Dir, image v1.Image, record store.Record) error {
	tag, err := name.NewTag(record.Name)
	if err != nil {
		return err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return err
	}
	labelled := config.Config.DeepCopy()
	labelled.Labels[diskLabel] = record.Digest.String()
	image, err = mutate.Config(image, *labelled)
	if err != nil {
		return err
	}
	archive := filepath.Join(work.Path, "image.tar")
	if err := tarball.WriteToFile(archive, tag, image); err != nil {
		return work.Explain(err)
	}
	_, err = tool.Docker.Run(ctx, tool.Call{Args: []string{"load", "--input", archive}})
	return err
}
