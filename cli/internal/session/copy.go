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
	// ReadDir does not follow symbolic links among the entries.
	ReadDir(name string) ([]fs.FileInfo, error)
	Open(name string) (io.ReadCloser, error)
	ReadLink(name string) (string, error)
}

// sink is what is copied to.
type sink interface {
	Lstat(name string) (fs.FileInfo, error)
	// Create creates a file with mode 0600, and fails if it exists.
	Create(name string) (io.WriteCloser, error)
	Mkdir(name string) error
	Symlink(target, name string) error
	// CopyOwner gives a file the owner of another, if permitted.
	CopyOwner(name string, from fs.FileInfo)
	Chmod(name string, mode fs.FileMode) error
	Chtimes(name string, accessed, modified time.Time) error
	Rename(from, to string) error
	Remove(name string) error
}

// destination resolves the target as cp -r does: an existing directory receives the source inside it, and DIR/. means
// the contents of DIR. The user named dir, so it may contain symbolic links; name must not.
func destination(
	from string, info fs.FileInfo, to string, stat func(string) (fs.FileInfo, error),
) (dir, name string, err error) {
	there, err := stat(to)
	switch {
	case !info.IsDir() && !info.Mode().IsRegular():
		return "", "", fmt.Errorf("%q is not a regular file or directory: use exec -i to copy a stream", from)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", "", pathError(to, err)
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

// pathError replaces the path in err with a quoted name, because a guest's name may contain control characters.
func pathError(name string, err error) error {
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
	return fmt.Errorf("%q is a %s, and cannot be replaced by a %s", name, kind(there), kind(with))
}

type copier struct {
	ctx  context.Context
	from source
	to   sink
	// tempName is the name of a file until its copy is complete.
	tempName string
	skipped  []string
}

func (c *copier) copy(from, to string, info fs.FileInfo) error {
	switch mode := info.Mode(); {
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case mode.IsDir():
		return c.directory(from, to, info)
	case mode.IsRegular():
		return c.replace(to, info, func(tempName string) error { return c.file(from, to, tempName, info) })
	case mode&fs.ModeSymlink != 0:
		target, err := c.from.ReadLink(from)
		if err != nil {
			return pathError(from, err)
		}
		return c.replace(to, info, func(tempName string) error { return pathError(to, c.to.Symlink(target, tempName)) })
	default:
		c.skipped = append(c.skipped, from)
		return nil
	}
}

// replace writes to a temporary file and renames it, so that the old file stays until the copy is complete.
func (c *copier) replace(name string, with fs.FileInfo, write func(tempName string) error) error {
	old, absent := c.to.Lstat(name)
	if absent == nil && old.Mode().Type() != with.Mode().Type() {
		return mismatch(name, old, with)
	}
	dir, _ := path.Split(name)
	tempName := dir + c.tempName
	err := write(tempName)
	if err == nil && absent == nil && old.Mode().IsRegular() {
		c.to.CopyOwner(tempName, old)
	}
	if err == nil {
		err = c.to.Rename(tempName, name)
		if err != nil {
			err = fmt.Errorf("%q cannot be replaced (is it a mount point?): %w", name, err)
		}
	}
	if err != nil {
		_ = c.to.Remove(tempName)
		return err
	}
	return nil
}

func (c *copier) file(from, to, tempName string, info fs.FileInfo) error {
	in, err := c.from.Open(from)
	if err != nil {
		return pathError(from, err)
	}
	defer in.Close()
	out, err := c.to.Create(tempName)
	if err != nil {
		return pathError(to, err)
	}
	// Closing the files stops the copy but keeps the SFTP session, which is needed to remove the temporary file.
	for _, end := range []io.Closer{in, out} {
		defer context.AfterFunc(c.ctx, func() { end.Close() })()
	}
	_, err = io.Copy(out, in)
	err = cmp.Or(err, out.Close())
	if err != nil {
		return fmt.Errorf("copy %q to %q: %w", from, to, err)
	}
	return pathError(to, c.copyAttributes(tempName, info))
}

// copyAttributes copies permissions and times, but not the setuid, setgid and sticky bits.
func (c *copier) copyAttributes(name string, info fs.FileInfo) error {
	if err := c.to.Chmod(name, info.Mode().Perm()); err != nil {
		return err
	}
	return c.to.Chtimes(name, info.ModTime(), info.ModTime())
}

func (c *copier) directory(from, to string, info fs.FileInfo) error {
	entries, err := c.from.ReadDir(from)
	if err != nil {
		return pathError(from, err)
	}
	there, absent := c.to.Lstat(to)
	if absent == nil && !there.IsDir() {
		return mismatch(to, there, info)
	} else if absent != nil {
		if err := c.to.Mkdir(to); err != nil {
			return pathError(to, err)
		}
	}
	for _, entry := range entries {
		name := entry.Name()
		if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
			return fmt.Errorf("the directory %q lists the invalid entry %q", from, name)
		}
		if err := c.copy(join(from, name), join(to, name), entry); err != nil {
			return err
		}
	}
	if absent == nil {
		return nil
	}
	return pathError(to, c.copyAttributes(to, info))
}
