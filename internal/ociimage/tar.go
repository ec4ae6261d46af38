package ociimage

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"os"
	"path"
	"strings"
)

// Tar writes entries that belong to root and have no times, so that equal content gives
// equal bytes. It adds the directories above each entry, which everyone may enter.
type Tar struct {
	w    *tar.Writer
	dirs map[string]bool
}

func newTar(ctx context.Context, w io.Writer) *Tar {
	return &Tar{w: tar.NewWriter(interruptible{ctx, w}), dirs: map[string]bool{".": true}}
}

// Dir adds a directory.
func (t *Tar) Dir(name string, mode int64) error {
	name = strings.TrimPrefix(name, "/")
	t.dirs[name] = true
	return t.begin(tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode})
}

// Symlink adds a symbolic link.
func (t *Tar) Symlink(name, target string) error {
	return t.begin(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777})
}

// File adds a file with this content.
func (t *Tar) File(name string, mode int64, content []byte) error {
	return t.stream(name, mode, int64(len(content)), bytes.NewReader(content))
}

// Copy adds a file with the content of one on this host.
func (t *Tar) Copy(name string, mode int64, from string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return t.stream(name, mode, info.Size(), file)
}

func (t *Tar) stream(name string, mode, size int64, content io.Reader) error {
	if err := t.begin(tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: size}); err != nil {
		return err
	}
	_, err := io.Copy(t.w, content)
	return err
}

func (t *Tar) begin(h tar.Header) error {
	h.Name = strings.TrimPrefix(h.Name, "/")
	if parent := path.Dir(path.Clean(h.Name)); !t.dirs[parent] {
		if err := t.Dir(parent, 0o755); err != nil {
			return err
		}
	}
	return t.w.WriteHeader(&h)
}

// interruptible lets a context end a copy of many gigabytes.
type interruptible struct {
	ctx context.Context
	w   io.Writer
}

func (i interruptible) Write(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	return i.w.Write(p)
}
