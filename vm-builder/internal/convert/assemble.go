package convert

import (
	"archive/tar"
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/bellows-vm/bellows/proto/vmimage"
	"github.com/bellows-vm/bellows/vm-builder/internal/engine"
	"github.com/bellows-vm/bellows/vm-builder/internal/progress"
	"github.com/bellows-vm/bellows/vm-builder/internal/rootfs"
	"github.com/bellows-vm/bellows/vm-builder/internal/source"
	"github.com/bellows-vm/bellows/vm-builder/internal/spec"
)

// assemble returns the files and the configuration of a source with the settings applied.
func assemble(
	ctx context.Context, dir string, image source.Image, s Settings, report progress.Reporter,
) (tree *rootfs.Tree, config vmimage.Config, err error) {
	var extra spec.Spec
	if s.Spec != nil {
		extra = *s.Spec
	}
	copies, plain := extra.Copies()
	if !plain {
		image, err = engine.Merge(ctx, dir, image, extra, report)
		if err != nil {
			return nil, config, err
		}
	}
	tree, err = unpack(ctx, dir, image, report)
	if err != nil {
		return nil, config, err
	}
	if err := refuseNeonVM(ctx, dir, tree); err != nil {
		return nil, config, err
	}
	for _, c := range copies {
		if err := copyFile(tree, c, image.Config.WorkingDir); err != nil {
			return nil, config, fmt.Errorf("COPY %q to %q: %w", c.File.Name, c.To, err)
		}
	}
	config = s.Overrides.apply(image.Config)
	config.Volumes = volumes(tree, image.Config.Volumes)
	config.Commands, config.ShutdownHook = extra.Commands, extra.ShutdownHook
	config.FormatVersion = config.OldestFormat()
	return tree, config, checkShell(tree, config)
}

func copyFile(tree *rootfs.Tree, c spec.Copy, workdir string) error {
	to := path.Clean(c.To)
	if !path.IsAbs(to) {
		to = path.Join("/", workdir, to)
	}
	there, _ := tree.Follow(to)
	if strings.HasSuffix(c.To, "/") || path.Base(c.To) == "." || there != nil && there.Kind == rootfs.Directory {
		to = path.Join(to, path.Base(c.File.Name))
	}
	if err := makeFolders(tree, path.Dir(to), c); err != nil {
		return err
	}
	content, err := c.File.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	return tree.Add(&tar.Header{Typeflag: tar.TypeReg, Name: to, Mode: c.Mode, Uid: c.UID, Gid: c.GID}, content)
}

// makeFolders gives those that are missing the file's owner, as an engine does.
func makeFolders(tree *rootfs.Tree, dir string, c spec.Copy) error {
	if there, _ := tree.Follow(dir); there != nil || dir == "/" {
		return nil
	}
	if err := makeFolders(tree, path.Dir(dir), c); err != nil {
		return err
	}
	return tree.Add(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755, Uid: c.UID, Gid: c.GID}, nil)
}

func checkShell(tree *rootfs.Tree, config vmimage.Config) error {
	shell, _ := tree.Follow(vmimage.Shell)
	if !config.NeedsShell() || shell != nil && shell.Kind == rootfs.Regular && shell.Perm&0o111 != 0 {
		return nil
	}
	what := "shutdownHook"
	if len(config.Commands) > 0 {
		what = fmt.Sprintf("command %q", config.Commands[0].Name)
	}
	return fmt.Errorf("the spec's %s needs %s, which the image lacks: use a source with a shell, "+
		"or COPY a static one in merge", what, vmimage.Shell)
}
