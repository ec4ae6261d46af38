package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"

	"github.com/bellows-vm/bellows/proto/units"
)

const (
	logFile      = "workload.log"
	olderLogFile = logFile + ".1"
	maxLogSize   = 32 << 20
	// maxLag is how large the log may grow while a reader is still in the rotated file.
	maxLag = units.GiB
)

// LogWriter appends to the workload's log. It keeps the last 32 to 64 MiB, and more while a reader is behind.
type LogWriter struct {
	dir  VMDir
	mu   sync.Mutex
	file *os.File
	size int64
	// lost counts the bytes that could not be written, and cause is the latest error.
	lost  int64
	cause error
}

// LogWriter opens the log. The caller holds the lock.
func (d VMDir) LogWriter() (*LogWriter, error) {
	w := &LogWriter{dir: d}
	return w, w.open()
}

func (w *LogWriter) open() error {
	f, err := os.OpenFile(w.dir.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	w.file.Close()
	w.file = f
	w.size, err = f.Seek(0, io.SeekEnd)
	return err
}

// Write never fails: a full disk should lose log output, not stop the VM.
func (w *LogWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.size >= maxLogSize {
		w.rotate()
	}
	n, err := w.file.Write(p)
	w.size += int64(n)
	if err != nil {
		w.lost, w.cause = w.lost+int64(len(p)-n), errors.Unwrap(err)
	}
	return len(p), nil
}

// rotate replaces the rotated file with the current one, unless a reader has locked the rotated file.
func (w *LogWriter) rotate() {
	older, err := os.Open(w.dir.path(olderLogFile))
	if err == nil {
		defer older.Close()
		busy := syscall.Flock(int(older.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if busy != nil && w.size < int64(maxLag) {
			return
		}
	}
	if err := os.Rename(w.dir.path(logFile), w.dir.path(olderLogFile)); err == nil {
		_ = w.open()
	}
}

// Lost returns how many bytes are missing from the log, and why.
func (w *LogWriter) Lost() (bytes int64, cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lost, w.cause
}

// ErrLogGap means that a reader missed part of the log.
var ErrLogGap = fmt.Errorf("some output was dropped because its reader fell more than %s behind", maxLag)

// logReader holds the directory open, so that it never continues into the log of a new VM with the same name.
type logReader struct {
	dir *os.Root
	// current is locked, which keeps the writer from rotating away the file that follows it.
	current *os.File
	gap     error
}

// CopyLog copies the log to out. With follow it continues until the VM has stopped.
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
			err = SleepBeforePoll(ctx)
		}
	}
	if err != nil {
		return err
	}
	return r.gap
}

// open opens and locks a log file. It returns nil if the file does not exist.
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

// catchUp reads the open file to its end, and moves on to the newest.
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
