package source

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/vm-builder/internal/rootfs"
)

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
	// buffer has room for the largest attribute, or list of them, that Linux allows.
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
		// An SELinux label is the host's view of the file, and no part of the image.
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
