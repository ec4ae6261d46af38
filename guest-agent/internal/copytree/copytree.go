// Package copytree copies a directory as cp -a does, in a guest whose image may have no cp.
package copytree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxXattrs is the most that Linux allows a value, and the list of names.
const maxXattrs = 64 << 10

type copier struct {
	// firstCopy has, by inode, the files that have more than one name.
	firstCopy map[uint64]string
	xattrs    []byte
}

// Into gives an existing directory the contents and the attributes of another, which must all be on one file system.
func Into(to, from string) error {
	c := &copier{firstCopy: map[uint64]string{}, xattrs: make([]byte, maxXattrs)}
	return c.copy(to, from)
}

func (c *copier) copy(to, from string) error {
	var stat unix.Stat_t
	err := unix.Lstat(from, &stat)
	if err != nil {
		return &fs.PathError{Op: "lstat", Path: from, Err: err}
	}
	kind := stat.Mode & unix.S_IFMT
	if first, copied := c.firstCopy[stat.Ino]; copied {
		return os.Link(first, to)
	} else if kind != unix.S_IFDIR && stat.Nlink > 1 {
		c.firstCopy[stat.Ino] = to
	}
	switch kind {
	case unix.S_IFDIR:
		err = c.folder(to, from)
	case unix.S_IFREG:
		err = file(to, from)
	case unix.S_IFLNK:
		err = symlink(to, from)
	default:
		err = unix.Mknod(to, stat.Mode, int(stat.Rdev))
	}
	if err != nil {
		return err
	}
	err = c.attributes(to, from, &stat)
	if err != nil {
		return &fs.PathError{Op: "set the attributes of", Path: to, Err: err}
	}
	return nil
}

func (c *copier) folder(to, from string) error {
	entries, err := os.ReadDir(from)
	if err == nil {
		err = os.MkdirAll(to, 0o700)
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		err = c.copy(filepath.Join(to, entries[i].Name()), filepath.Join(from, entries[i].Name()))
	}
	return err
}

func file(to, from string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

func symlink(to, from string) error {
	target, err := os.Readlink(from)
	if err != nil {
		return err
	}
	return os.Symlink(target, to)
}

// attributes sets the owner first, since that clears set-user-ID and file capabilities.
func (c *copier) attributes(to, from string, stat *unix.Stat_t) error {
	err := unix.Lchown(to, int(stat.Uid), int(stat.Gid))
	if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		err = errors.Join(err, unix.Chmod(to, stat.Mode&^unix.S_IFMT))
	}
	n, listErr := unix.Llistxattr(from, c.xattrs)
	for _, name := range strings.FieldsFunc(string(c.xattrs[:max(n, 0)]), func(r rune) bool { return r == 0 }) {
		size, getErr := unix.Lgetxattr(from, name, c.xattrs)
		err = errors.Join(err, getErr, unix.Lsetxattr(to, name, c.xattrs[:max(size, 0)], 0))
	}
	return errors.Join(err, listErr,
		unix.UtimesNanoAt(unix.AT_FDCWD, to, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW))
}
