package ext4

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/vm-builder/internal/rootfs"
)

// stage writes a tree to dir for mke2fs, with the right names and contents and harmless metadata. Every path consists
// of directories that stage itself created, so none of the image's symlinks is ever followed.
func stage(ctx context.Context, dir string, root *rootfs.Node) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	top, err := os.Open(dir)
	if err != nil {
		return err
	}
	s := stager{top: int(top.Fd()), firstName: map[*rootfs.Node]string{}}
	return errors.Join(s.fill(ctx, ".", root), top.Close())
}

type stager struct {
	// top is the staging directory. Paths relative to it can use all of PATH_MAX.
	top       int
	firstName map[*rootfs.Node]string
}

func (s stager) fill(ctx context.Context, dirPath string, dir *rootfs.Node) error {
	for name, node := range dir.Children() {
		if err := ctx.Err(); err != nil {
			return err
		}
		name = path.Join(dirPath, name)
		if err := s.create(name, node); err != nil {
			return fmt.Errorf("stage %.200q: %w", "/"+name, err)
		}
		if err := s.fill(ctx, name, node); err != nil {
			return err
		}
	}
	return nil
}

func (s stager) create(name string, n *rootfs.Node) error {
	switch n.Kind {
	case rootfs.Directory:
		return unix.Mkdirat(s.top, name, 0o700)
	case rootfs.Symlink:
		return unix.Symlinkat(n.Target, s.top, name)
	}
	if first, ok := s.firstName[n]; ok {
		return unix.Linkat(s.top, first, s.top, name, 0)
	}
	s.firstName[n] = name
	if n.Kind == rootfs.Regular {
		return unix.Renameat(unix.AT_FDCWD, n.Content.Path, s.top, name)
	}
	// Only root can create a device, so use a FIFO as a placeholder.
	return unix.Mkfifoat(s.top, name, 0o600)
}
