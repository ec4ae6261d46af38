package rootfs

import (
	"path"
	"strings"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

func isWhiteout(name string) bool { return strings.HasPrefix(path.Base(name), whiteoutPrefix) }

// whiteout hides what lower layers put at a name or, for the opaque marker, in a directory.
// The marker may come before or after the files that its own layer puts there.
func (t *Tree) whiteout(name string) error {
	dir, base, err := split(name)
	if err != nil {
		return err
	}
	parent, _ := t.resolveDir(dir, fail)
	switch {
	case parent == nil: // There is nothing to hide.
	case base == opaqueMarker:
		t.hideChildren(parent)
	default:
		t.hide(parent, strings.TrimPrefix(base, whiteoutPrefix))
	}
	return nil
}

func (t *Tree) hideChildren(dir *Node) {
	for name := range dir.children {
		t.hide(dir, name)
	}
}

func (t *Tree) hide(parent *Node, name string) {
	e, ok := parent.children[name]
	if !ok {
		return
	}
	t.hideChildren(e.node)
	switch {
	case e.layer == t.layer:
	case len(e.node.children) > 0:
		// The lower directory is gone, but files of this layer imply a new one.
		e.node.Attrs = impliedAttrs
	default:
		delete(parent.children, name)
	}
}
