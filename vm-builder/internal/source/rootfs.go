package source

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/vm-builder/internal/rootfs"
)

func resolveRootFS(ctx context.Context, path string) (Snapshot, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return resolveDir(ctx, path)
	}
	archive, id, err := statArchive(path)
	return Snapshot{ID: id, Open: func(string) (Image, error) {
		return Image{Layers: []Layer{archive}, Plain: true}, nil
	}}, err
}

func resolveDir(ctx context.Context, root string) (Snapshot, error) {
	root, err := filepath.EvalSymlinks(root)
	if err != nil {
		return Snapshot{}, err
	}
	stamps := sha256.New()
	err = walk(ctx, root, func(path string, info fs.FileInfo) error {
		_, err := fmt.Fprintf(stamps, "%q %s\n", path, stamp(info))
		return err
	})
	return Snapshot{ID: fmt.Sprintf("%x", stamps.Sum(nil)), Open: func(scratch string) (Image, error) {
		scratch, err := filepath.EvalSymlinks(scratch)
		if err != nil {
			return Image{}, err
		}
		if strings.HasPrefix(scratch, strings.TrimSuffix(root, "/")+"/") {
			return Image{}, fmt.Errorf("the directory contains %s, where the image is built: "+
				"keep --file and BELLOWS_HOME outside it", filepath.Dir(scratch))
		}
		open := func() (io.ReadCloser, error) {
			r, w := io.Pipe()
			go func() { w.CloseWithError(pack(ctx, w, root)) }()
			return r, nil
		}
		return Image{Layers: []Layer{{open: open}}, Plain: true}, nil
	}}, err
}

// walk visits everything under root except sockets, which are meaningless without their listener.
func walk(ctx context.Context, root string, visit func(path string, info fs.FileInfo) error) error {
	return filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil || info.Mode()&fs.ModeSocket != 0:
			return err
		}
		return visit(path, info)
	})
}

// pack writes a directory as a tar stream. Unlike tar.Writer.AddFS, it keeps hard links,
// devices and extended attributes.
func pack(ctx context.Context, w io.Writer, root string) error {
	p := packer{root: root, archive: tar.NewWriter(w), firstName: map[fileID]string{}}
	err := walk(ctx, root, func(path string, info fs.FileInfo) error {
		err := p.add(path, info)
		if _, named := errors.AsType[*fs.PathError](err); err != nil && !named {
			return &fs.PathError{Op: "read", Path: path, Err: err}
		}
		return err
	})
	if err != nil {
		return err
	}
	return p.archive.Close()
}

type fileID struct{ device, inode uint64 }

type packer struct {
	root      string
	archive   *tar.Writer
	firstName map[fileID]string
	// buffer fits the largest attribute, or list of attributes, that Linux allows.
	buffer [64 << 10]byte
}

func (p *packer) add(path string, info fs.FileInfo) error {
	h, err := p.header(path, info)
	if err != nil {
		return err
	}
	if err := p.archive.WriteHeader(h); err != nil || h.Size == 0 {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyN(p.archive, f, h.Size)
	return err
}

func (p *packer) header(path string, info fs.FileInfo) (*tar.Header, error) {
	name, err := filepath.Rel(p.root, path)
	if err != nil {
		return nil, err
	}
	if st := info.Sys().(*syscall.Stat_t); st.Nlink > 1 && !info.IsDir() {
		id := fileID{st.Dev, st.Ino}
		if first, ok := p.firstName[id]; ok {
			return &tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: first}, nil
		}
		p.firstName[id] = name
	}
	var target string
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err = os.Readlink(path)
		if err != nil {
			return nil, err
		}
	}
	h, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return nil, err
	}
	h.Name, h.Format = name, tar.FormatPAX
	h.PAXRecords, err = p.xattrs(path)
	return h, err
}

func (p *packer) xattrs(path string) (map[string]string, error) {
	n, err := unix.Llistxattr(path, p.buffer[:])
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(p.buffer[:n]), "\x00") {
		// An SELinux label belongs to the host, not to the image.
		if name == "" || name == "security.selinux" {
			continue
		}
		n, err := unix.Lgetxattr(path, name, p.buffer[:])
		if err != nil {
			return nil, err
		}
		records[rootfs.XattrRecord+name] = string(p.buffer[:n])
	}
	return records, nil
}
