package mounts

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxXattrs is Linux's size limit for an attribute's value, and for the list of names.
const maxXattrs = 64 << 10

type copier struct {
	// firstCopy maps the inode of each hard-linked file to its first copy.
	firstCopy map[uint64]string
	xattrs    []byte
}

// copyTree copies the contents and attributes of a directory into an existing one, like cp -a, which the image may not
// have. The source must be on a single file system.
func copyTree(to, from string) error {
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
		err = c.directory(to, from)
	case unix.S_IFREG:
		err = copyFile(to, from)
	case unix.S_IFLNK:
		err = copySymlink(to, from)
	default:
		err = unix.Mknod(to, stat.Mode, int(stat.Rdev))
	}
	if err != nil {
		return err
	}
	if err := c.attributes(to, from, &stat); err != nil {
		return &fs.PathError{Op: "set the attributes of", Path: to, Err: err}
	}
	return nil
}

func (c *copier) directory(to, from string) error {
	entries, err := os.ReadDir(from)
	if err == nil {
		err = os.MkdirAll(to, 0o700)
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		err = c.copy(filepath.Join(to, entries[i].Name()), filepath.Join(from, entries[i].Name()))
	}
	return err
}

func copyFile(to, from string) error {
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

func copySymlink(to, from string) error {
	target, err := os.Readlink(from)
	if err != nil {
		return err
	}
	return os.Symlink(target, to)
}

// attributes sets the owner first, because chown clears setuid and file capabilities.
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
