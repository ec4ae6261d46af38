package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"
)

// source is what is copied from.
type source interface {
	Stat(name string) (fs.FileInfo, error)
	// ReadDir follows no link among the entries.
	ReadDir(name string) ([]fs.FileInfo, error)
	Open(name string) (io.ReadCloser, error)
	ReadLink(name string) (string, error)
}

// sink is what is copied to.
type sink interface {
	Lstat(name string) (fs.FileInfo, error)
	// Create makes a private file, which must not exist.
	Create(name string) (io.WriteCloser, error)
	Mkdir(name string) error
	Symlink(target, name string) error
	// Inherit gives a file the owner of another, if it may.
	Inherit(name string, from fs.FileInfo)
	Chmod(name string, mode fs.FileMode) error
	Chtimes(name string, accessed, modified time.Time) error
	Rename(from, to string) error
	Remove(name string) error
}

// CopyTotals count what was copied.
type CopyTotals struct {
	Files int
	Bytes int64
	// Skipped names what is neither a file, a directory nor a link.
	Skipped []string
}

// destination follows cp -r: what is copied to a directory goes into it, and FOLDER/. is a directory's
// contents. dir is what the user has named, and may lead through links. name must not.
func destination(
	from string, info fs.FileInfo, to string, stat func(string) (fs.FileInfo, error),
) (dir, name string, err error) {
	there, err := stat(to)
	switch {
	case !info.IsDir() && !info.Mode().IsRegular():
		return "", "", fmt.Errorf("%q is no file or directory: exec -i takes a stream", from)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", "", about(to, err)
	case err != nil && strings.HasSuffix(to, "/") && !info.IsDir():
		return "", "", fmt.Errorf("there is no directory %q", to)
	case err != nil || !there.IsDir():
		dir, name = path.Split(strings.TrimRight(to, "/"))
		return cmp.Or(dir, "."), name, nil
	}
	name = path.Base(from)
	if name == ".." || name == "/" {
		name = "."
	}
	return to, name, nil
}

func join(dir, name string) string { return strings.TrimSuffix(dir, "/") + "/" + name }

// about quotes a name, which may be a guest's, in place of any that the error has.
func about(name string, err error) error {
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("%q: %w", name, err)
}

func mismatch(name string, there, with fs.FileInfo) error {
	kind := func(info fs.FileInfo) string {
		return cmp.Or(map[fs.FileMode]string{0: "file", fs.ModeDir: "directory", fs.ModeSymlink: "link"}[info.Mode().Type()],
			"device or pipe")
	}
	return fmt.Errorf("%q is a %s, and is not replaced by a %s", name, kind(there), kind(with))
}

type copier struct {
	CopyTotals
	ctx  context.Context
	from source
	to   sink
	// draft is the name of a file until it is whole.
	draft string
}

func (c *copier) copy(from, to string, info fs.FileInfo) error {
	switch mode := info.Mode(); {
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case mode.IsDir():
		return c.folder(from, to, info)
	case mode.IsRegular():
		return c.replace(to, info, func(draft string) error { return c.file(from, to, draft, info) })
	case mode&fs.ModeSymlink != 0:
		target, err := c.from.ReadLink(from)
		if err != nil {
			return about(from, err)
		}
		return c.replace(to, info, func(draft string) error { return about(to, c.to.Symlink(target, draft)) })
	default:
		c.Skipped = append(c.Skipped, from)
		return nil
	}
}

// replace leaves what is there alone until its successor is whole.
func (c *copier) replace(name string, with fs.FileInfo, write func(draft string) error) error {
	old, absent := c.to.Lstat(name)
	if absent == nil && old.Mode().Type() != with.Mode().Type() {
		return mismatch(name, old, with)
	}
	dir, _ := path.Split(name)
	draft := dir + c.draft
	err := write(draft)
	if err == nil && absent == nil && old.Mode().IsRegular() {
		c.to.Inherit(draft, old)
	}
	if err == nil {
		err = c.to.Rename(draft, name)
		if err != nil {
			err = fmt.Errorf("%q cannot be replaced, as is so of a file that is mounted: %w", name, err)
		}
	}
	if err != nil {
		_ = c.to.Remove(draft)
		return err
	}
	c.Files++
	return nil
}

func (c *copier) file(from, to, draft string, info fs.FileInfo) error {
	in, err := c.from.Open(from)
	if err != nil {
		return about(from, err)
	}
	defer in.Close()
	out, err := c.to.Create(draft)
	if err != nil {
		return about(to, err)
	}
	// Closing this host's end stops the copy, and leaves the way open to remove the draft.
	for _, end := range []io.Closer{in, out} {
		defer context.AfterFunc(c.ctx, func() { end.Close() })()
	}
	n, err := io.Copy(out, in)
	if closeErr := out.Close(); err == nil {
		err = closeErr
	}
	c.Bytes += n
	if err != nil {
		return fmt.Errorf("copy %q to %q: %w", from, to, err)
	}
	return about(to, c.keep(draft, info))
}

// keep leaves out set-user-ID and its like.
func (c *copier) keep(name string, info fs.FileInfo) error {
	if err := c.to.Chmod(name, info.Mode().Perm()); err != nil {
		return err
	}
	return c.to.Chtimes(name, info.ModTime(), info.ModTime())
}

func (c *copier) folder(from, to string, info fs.FileInfo) error {
	entries, err := c.from.ReadDir(from)
	if err != nil {
		return about(from, err)
	}
	there, absent := c.to.Lstat(to)
	if absent == nil && !there.IsDir() {
		return mismatch(to, there, info)
	} else if absent != nil {
		if err := c.to.Mkdir(to); err != nil {
			return about(to, err)
		}
	}
	for _, entry := range entries {
		name := entry.Name()
		if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
			return fmt.Errorf("the directory %q claims to hold %q", from, name)
		}
		if err := c.copy(join(from, name), join(to, name), entry); err != nil {
			return err
		}
	}
	if absent == nil {
		return nil
	}
	return about(to, c.keep(to, info))
}
