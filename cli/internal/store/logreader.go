package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// ErrLogGap is for a reader that has missed a part of the log.
var ErrLogGap = fmt.Errorf("some output was dropped, as its reader fell more than %s behind", maxLag)

// logReader holds the directory open, so that it never reads on in a new VM of the same name.
type logReader struct {
	dir *os.Root
	// current is locked, which keeps the part after it from being replaced.
	current *os.File
	gap     error
}

// CopyLog writes the log to out. With follow it goes on until the VM has stopped.
func (d VMDir) CopyLog(ctx context.Context, out io.Writer, follow bool) error {
	dir, err := os.OpenRoot(string(d))
	if err != nil {
		return err
	}
	defer dir.Close()
	r := &logReader{dir: dir}
	defer func() { r.current.Close() }()
	r.current, err = r.open(olderLogFile)
	for more := true; more && err == nil; {
		more = follow && isLocked(dir.Open(lockFile))
		err = r.catchUp(out)
		if more && err == nil {
			err = Pause(ctx)
		}
	}
	if err != nil {
		return err
	}
	return r.gap
}

// open returns nil for a part that is not there.
func (r *logReader) open(name string) (*os.File, error) {
	for {
		f, err := r.dir.Open(name)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		_ = syscall.Flock(int(f.Fd()), syscall.LOCK_SH) // Without it, a gap is still noticed.
		if r.isNamed(f, name) {
			return f, nil
		}
		f.Close()
	}
}

func (r *logReader) isNamed(f *os.File, name string) bool {
	open, err1 := f.Stat()
	named, err2 := r.dir.Stat(name)
	return err1 == nil && err2 == nil && os.SameFile(open, named)
}

// catchUp finishes the part that is open, and moves on to the newest.
func (r *logReader) catchUp(out io.Writer) error {
	if r.current != nil && r.isNamed(r.current, logFile) {
		_, err := io.Copy(out, r.current)
		return err
	}
	next, err := r.open(logFile)
	if err != nil {
		return err
	}
	if r.current != nil {
		if next != nil && !r.isNamed(r.current, olderLogFile) {
			r.gap = ErrLogGap
		}
		_, err = io.Copy(out, r.current)
	}
	if err != nil || next == nil {
		next.Close()
		return err
	}
	r.current.Close()
	r.current = next
	_, err = io.Copy(out, next)
	return err
}
