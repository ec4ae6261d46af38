package ext4

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/bellows-vm/bellows/vm-builder/internal/rootfs"
)

// inode is an inode number.
type inode uint32

const rootInode inode = 2

// String returns debugfs's syntax for an inode in place of a path.
func (i inode) String() string { return fmt.Sprintf("<%d>", uint32(i)) }

// file is one name of the tree, and where mke2fs put it.
type file struct {
	*rootfs.Node
	path          string
	inode, parent inode
}

// locate finds the inode of every name, with one run of debugfs per level of the tree.
func locate(ctx context.Context, dir string, root *rootfs.Node) ([]file, error) {
	files := []file{{Node: root, path: "/", inode: rootInode}}
	for level := files; len(level) > 0; {
		dirs, err := list(ctx, dir, level)
		if err != nil {
			return nil, err
		}
		var next []file
		for _, parent := range level {
			for name, node := range parent.Children() {
				f := file{node, path.Join(parent.path, name), dirs[parent.inode][name], parent.inode}
				if f.inode == 0 {
					return nil, fmt.Errorf("mke2fs left out %.200q", f.path)
				}
				files = append(files, f)
				if node.Kind == rootfs.Directory {
					next = append(next, f)
				}
			}
		}
		level = next
	}
	return files, nil
}

// listing maps the names in a directory to their inodes.
type listing map[string]inode

// listedEntry matches "/inode/mode/uid/gid/name/size/". A name is printed raw and may hold
// any byte but a slash, newlines included.
var listedEntry = regexp.MustCompile(`/(\d+)/\d+/-?\d+/-?\d+/([^/]*)/\d*/\n`)

func list(ctx context.Context, dir string, dirs []file) (map[inode]listing, error) {
	var out strings.Builder
	err := runScript(ctx, dir, &out, func(s *script) error {
		for _, f := range dirs {
			s.add("ls -p %s", f.inode)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	listings, current := map[inode]listing{}, listing{}
	for _, match := range listedEntry.FindAllStringSubmatch(out.String(), -1) {
		number, err := strconv.ParseUint(match[1], 10, 32)
		if err != nil {
			return nil, fmt.Errorf("unexpected output from debugfs: %w", err)
		}
		name := match[2]
		if name == "." { // Every directory starts with itself.
			current = listing{}
			listings[inode(number)] = current
		}
		current[name] = inode(number)
	}
	return listings, nil
}
