package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/wire"
)

// entry precedes each file of a transfer, and an empty one ends it. The content of a regular file follows as extents,
// since a disk is mostly holes. Package tar cannot write those.
type entry struct {
	Path string      `json:"path,omitempty"`
	Mode fs.FileMode `json:"mode,omitempty"`
	Link string      `json:"link,omitempty"`
	Size int64       `json:"size,omitempty"`
}

// extentHeader precedes the data of an extent. One of no length ends a file.
type extentHeader struct{ Offset, Length int64 }

// SendFiles writes files and directories to a stream for ReceiveFiles. paths maps the name that each gets to its path
// here, which need not exist.
func SendFiles(ctx context.Context, w io.Writer, paths map[string]string) error {
	for name, root := range paths {
		if !exists(root) {
			continue
		}
		err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			if err != nil {
				return err
			}
			return sendFile(ctx, w, name+path[len(root):], path, info)
		})
		if err != nil {
			return err
		}
	}
	return wire.Write(w, entry{})
}

func sendFile(ctx context.Context, w io.Writer, name, path string, info fs.FileInfo) error {
	link, _ := os.Readlink(path)
	err := wire.Write(w, entry{name, info.Mode(), link, info.Size()})
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	for e, err := range snapstore.NonZero(snapstore.FileExtents(ctx, f)) {
		if err == nil {
			err = binary.Write(w, binary.BigEndian, extentHeader{e.Offset, int64(len(e.Data))})
		}
		if err == nil {
			_, err = w.Write(e.Data)
		}
		if err != nil {
			return err
		}
	}
	return binary.Write(w, binary.BigEndian, extentHeader{})
}

// ReceiveFiles durably creates or replaces what SendFiles has sent, and nothing outside dir.
func ReceiveFiles(r io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for {
		e, err := wire.Read[entry](r)
		if err != nil || e.Path == "" {
			return err
		}
		if err := receiveFile(r, root, e); err != nil {
			return fmt.Errorf("receive %s: %w", e.Path, err)
		}
	}
}

func receiveFile(r io.Reader, root *os.Root, e entry) error {
	err := root.MkdirAll(filepath.Dir(e.Path), 0o700)
	switch {
	case err != nil:
	case e.Mode.IsDir():
		err = root.MkdirAll(e.Path, e.Mode.Perm())
	case e.Link != "":
		err = root.Symlink(e.Link, e.Path)
	case e.Mode.IsRegular():
		err = receiveContent(r, root, e)
	}
	if err != nil {
		return err
	}
	parent, err := root.Open(filepath.Dir(e.Path))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

func receiveContent(r io.Reader, root *os.Root, e entry) error {
	f, err := root.OpenFile(e.Path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	for err == nil {
		var h extentHeader
		err = binary.Read(r, binary.BigEndian, &h)
		if err != nil || h.Length == 0 {
			break
		}
		_, err = io.CopyN(io.NewOffsetWriter(f, h.Offset), r, h.Length)
	}
	return errors.Join(err, f.Truncate(e.Size), f.Chmod(e.Mode.Perm()), f.Sync(), f.Close())
}
