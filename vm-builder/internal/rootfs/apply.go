package rootfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/bellows-vm/bellows/proto/units"
)

// maxUnpacked bounds the total size of the files in all layers, including those that a later layer hides.
const maxUnpacked = units.TiB

// ApplyLayer applies an OCI layer, given as an uncompressed tar stream.
func (t *Tree) ApplyLayer(r io.Reader) error {
	return t.apply(r, func(h *tar.Header, content io.Reader) error {
		if isWhiteout(h.Name) {
			return t.whiteout(h.Name)
		}
		return t.Add(h, content)
	})
}

// ApplyArchive applies a plain tar stream, in which no name has a special meaning.
func (t *Tree) ApplyArchive(r io.Reader) error { return t.apply(r, t.Add) }

func (t *Tree) apply(r io.Reader, add func(*tar.Header, io.Reader) error) error {
	t.layer++
	for archive := tar.NewReader(r); ; {
		h, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("not a valid tar archive: %w", err)
		case h.Typeflag == tar.TypeXGlobalHeader:
			continue
		case units.Bytes(h.Size) > maxUnpacked-t.unpacked:
			return fmt.Errorf("%.200q takes the image past the limit of %s unpacked", h.Name, maxUnpacked)
		}
		t.unpacked += units.Bytes(max(h.Size, 0))
		if err := add(h, archive); err != nil {
			return fmt.Errorf("%.200q: %w", h.Name, err)
		}
	}
}

// Add puts one file into the tree. A directory merges with a directory of the same name, and
// anything else replaces what was there.
func (t *Tree) Add(h *tar.Header, content io.Reader) error {
	dir, base, err := split(h.Name)
	if err != nil {
		return err
	}
	node, err := t.nodeFor(h, content)
	if err != nil {
		return err
	}
	if base == "." {
		if node.Kind != Directory {
			return errors.New("the root must be a directory")
		}
		t.Root.Attrs = node.Attrs
		return nil
	}
	parent, err := t.resolveDir(dir, create)
	if err != nil {
		return err
	}
	if old := parent.children[base].node; old != nil && old.Kind == Directory && node.Kind == Directory {
		node.children = old.children
	}
	return t.link(parent, base, node)
}

func (t *Tree) nodeFor(h *tar.Header, content io.Reader) (*Node, error) {
	if h.Typeflag == tar.TypeLink {
		node, err := t.Lookup(h.Linkname)
		if err != nil {
			return nil, fmt.Errorf("hard link to %.200q: %w", h.Linkname, err)
		}
		if node.Kind == Directory {
			return nil, fmt.Errorf("hard link to the directory %.200q", h.Linkname)
		}
		return node, nil
	}
	node, err := decode(h)
	if err == nil && node.Kind == Regular {
		node.Content, err = t.spool.write(content)
	}
	return node, err
}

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
