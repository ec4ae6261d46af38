package convert

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/bellows-vm/bellows/vm-builder/internal/rootfs"
)

// volumes returns the declared paths at which a disk can be mounted. It is never nil. The
// guest's kernel supplies /dev, /proc and /sys, which images for systemd name.
func volumes(tree *rootfs.Tree, declared map[string]struct{}) []string {
	paths := []string{}
	for name := range declared {
		name = path.Join("/", name)
		top, _, _ := strings.Cut(name[1:], "/")
		node, err := tree.Follow(name)
		isFolder := errors.Is(err, fs.ErrNotExist) || err == nil && node.Kind == rootfs.Directory
		if isFolder && !slices.Contains([]string{"", "dev", "proc", "sys"}, top) {
			paths = append(paths, name)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
