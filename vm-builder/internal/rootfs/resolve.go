package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// Linux's limits.
const (
	maxName     = 255
	maxPath     = 4095
	maxSymlinks = 40
)

var errSymlinkLoop = errors.New("too many levels of symbolic links")

// split cleans a path from a layer. The root has the base ".".
func split(name string) (dir, base string, err error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	switch {
	case name == ".." || strings.HasPrefix(name, "../"):
		return "", "", errors.New("the path leads outside the root")
	case len(name) > maxPath:
		return "", "", fmt.Errorf("the path is longer than %d bytes", maxPath)
	}
	dir, base = path.Split(name)
	return dir, base, nil
}

// whenMissing tells resolveDir what to do about a missing directory.
type whenMissing bool

const (
	fail   whenMissing = false
	create whenMissing = true
)

// resolveDir finds a directory as a process chrooted into the tree would: an absolute symlink
// restarts at the root, and ".." stops there.
func (t *Tree) resolveDir(dir string, missing whenMissing) (*Node, error) {
	trail := []*Node{t.Root}
	for followed := 0; dir != ""; {
		var name string
		name, dir, _ = strings.Cut(dir, "/")
		switch name {
		case "", ".":
			continue
		case "..":
			trail = trail[:max(1, len(trail)-1)]
			continue
		}

		parent := trail[len(trail)-1]
		switch node := parent.children[name].node; {
		case node == nil && missing == fail:
			return nil, fs.ErrNotExist
		case node == nil:
			node = impliedDir()
			if err := t.link(parent, name, node); err != nil {
				return nil, err
			}
			trail = append(trail, node)
		case node.Kind == Directory:
			trail = append(trail, node)
		case node.Kind != Symlink:
			return nil, fmt.Errorf("%q is not a directory", name)
		case followed == maxSymlinks:
			return nil, errSymlinkLoop
		default:
			followed++
			if path.IsAbs(node.Target) {
				trail = trail[:1]
			}
			dir = node.Target + "/" + dir
		}
	}
	return trail[len(trail)-1], nil
}

// Lookup finds a file. Like lstat, it does not follow a symlink in the last component.
func (t *Tree) Lookup(name string) (*Node, error) {
	dir, base, err := split(name)
	if err != nil {
		return nil, err
	}
	parent, err := t.resolveDir(dir, fail)
	if err != nil || base == "." {
		return parent, err
	}
	if e, ok := parent.children[base]; ok {
		return e.node, nil
	}
	return nil, fs.ErrNotExist
}

// Follow finds a file as stat does.
func (t *Tree) Follow(name string) (*Node, error) {
	for range maxSymlinks {
		dir, base := path.Split(name)
		if base == "" || base == "." || base == ".." {
			return t.resolveDir(name, fail)
		}
		parent, err := t.resolveDir(dir, fail)
		if err != nil {
			return nil, err
		}
		switch node := parent.children[base].node; {
		case node == nil:
			return nil, fs.ErrNotExist
		case node.Kind != Symlink:
			return node, nil
		case path.IsAbs(node.Target):
			name = node.Target
		default:
			name = dir + node.Target
		}
	}
	return nil, errSymlinkLoop
}

// link adds node to parent under name, replacing any existing entry.
func (t *Tree) link(parent *Node, name string, node *Node) error {
	if len(name) > maxName {
		return fmt.Errorf("a file name is longer than %d bytes", maxName)
	}
	parent.children[name] = entry{node, t.layer}
	return nil
}
