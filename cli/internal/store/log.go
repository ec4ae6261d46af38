package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/cli/internal/backend"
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
	dir   VMDir
	mu    sync.Mutex
	file  *logPart
	size  int64
	index indexWriter
	// lost counts the bytes that could not be written, and cause is the latest error.
	lost  int64
	cause error
}

// LogWriter opens the log. The caller holds the lock.
func (d VMDir) LogWriter() (*LogWriter, error) {
	w := &LogWriter{dir: d}
	indexed := exists(d.path(logFile + indexSuffix))
	if err := w.open(); err != nil {
		return w, err
	}
	w.index.midLine = d.endsMidLine(logFile) || w.size == 0 && d.endsMidLine(olderLogFile)
	if !indexed && w.size > 0 {
		w.index.add(w.file.unindexed())
	}
	return w, nil
}

func (d VMDir) endsMidLine(name string) bool {
	f, err := os.Open(d.path(name))
	if err != nil {
		return false
	}
	defer f.Close()
	last := []byte{'\n'}
	_, _ = f.ReadAt(last, sizeOf(f)-1) // An empty file leaves it as it is.
	return last[0] != '\n'
}

// open creates the index first, so that no reader finds a new file without it.
func (w *LogWriter) open() error {
	index, err1 := os.OpenFile(w.dir.path(logFile+indexSuffix), os.O_RDWR|os.O_CREATE, 0o600)
	f, err2 := os.OpenFile(w.dir.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	part := &logPart{f, index}
	if err := errors.Join(err1, err2); err != nil {
		part.close()
		return err
	}
	w.file.close()
	w.file, w.size = part, sizeOf(f)
	return w.index.resume(part, w.size)
}

// Write never fails: a full disk should lose log output, not stop the VM.
func (w *LogWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.size >= maxLogSize || w.index.marks >= maxMarks {
		w.rotate()
	}
	w.index.note(p, w.size, time.Now())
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
	// With a link, a reader finds the right index under either name at every step.
	index, olderIndex := w.dir.path(logFile+indexSuffix), w.dir.path(olderLogFile+indexSuffix)
	_ = os.Remove(olderIndex)
	_ = os.Link(index, olderIndex)
	if err := os.Rename(w.dir.path(logFile), w.dir.path(olderLogFile)); err != nil {
		_ = os.Remove(olderIndex)
		return
	}
	_ = os.Remove(index)
	_ = w.open()
}

// Replace lets write replace the files of the log, to which nothing has been written yet.
func (w *LogWriter) Replace(write func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := errors.Join(write(), w.open())
	w.index.midLine = w.dir.endsMidLine(logFile)
	return err
}

// Lost returns how many bytes are missing from the log, and why.
func (w *LogWriter) Lost() (bytes int64, cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lost, w.cause
}

// HistoryFiles returns the paths of the existing files that hold the VM's output and its events.
func (d VMDir) HistoryFiles() (paths []string) {
	for _, name := range []string{olderLogFile, olderLogFile + indexSuffix, logFile, logFile + indexSuffix, eventsFile} {
		if exists(d.path(name)) {
			paths = append(paths, d.path(name))
		}
	}
	return paths
}

// ErrLogGap means that a reader missed part of the log.
var ErrLogGap = fmt.Errorf("some output was dropped because its reader fell more than %s behind", maxLag)

// logReader holds the directory open, so that it never continues into the log of a new VM with the same name.
type logReader struct {
	dir *os.Root
	// current is locked, which keeps the writer from rotating away the file that follows it.
	current *logPart
	gap     error
	copy    func(io.Writer, *logPart) error
}

// CopyLog copies the log to out.
func (d VMDir) CopyLog(ctx context.Context, out io.Writer, o backend.LogOptions) error {
	dir, err := os.OpenRoot(string(d))
	if err != nil {
		return err
	}
	defer dir.Close()
	r := &logReader{dir: dir, copy: copyRaw}
	if o.Timestamps {
		r.copy = new(stamper).copy
	}
	defer func() { r.current.close() }()
	err = r.start(o)
	for more := true; more && err == nil; {
		more = o.Follow && isLocked(dir.Open(lockFile))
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

func copyRaw(out io.Writer, part *logPart) error {
	_, err := io.Copy(out, part.File)
	return err
}

// start opens the file that has the first line to copy, at that line.
func (r *logReader) start(o backend.LogOptions) error {
	older, err1 := r.open(olderLogFile)
	newer, err2 := r.open(logFile)
	parts := slices.DeleteFunc([]*logPart{older, newer}, func(p *logPart) bool { return p == nil })
	defer func() {
		for _, part := range parts {
			if part != r.current {
				part.close()
			}
		}
	}()
	if err := errors.Join(err1, err2); err != nil || len(parts) == 0 {
		return err
	}
	first, err := firstLine(parts, o)
	if err != nil {
		return err
	}
	r.current = parts[first.part]
	_, err = r.current.Seek(first.offset, io.SeekStart)
	return err
}

// open opens and locks a log file. It returns nil if the file does not exist.
func (r *logReader) open(name string) (*logPart, error) {
	for {
		f, err := r.dir.Open(name)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		_ = syscall.Flock(int(f.Fd()), syscall.LOCK_SH) // Without it, a gap is still noticed.
		part := &logPart{File: f}
		part.index, _ = r.dir.Open(name + indexSuffix) // The previous release wrote none.
		if r.isNamed(part, name) {
			return part, nil
		}
		part.close()
	}
}

func (r *logReader) isNamed(f *logPart, name string) bool {
	open, err1 := f.Stat()
	named, err2 := r.dir.Stat(name)
	return err1 == nil && err2 == nil && os.SameFile(open, named)
}

// catchUp reads the open file to its end, and moves on to the newest.
func (r *logReader) catchUp(out io.Writer) error {
	if r.current != nil && r.isNamed(r.current, logFile) {
		return r.copy(out, r.current)
	}
	next, err := r.open(logFile)
	if err != nil {
		return err
	}
	if r.current != nil {
		if next != nil && !r.isNamed(r.current, olderLogFile) {
			r.gap = ErrLogGap
		}
		err = r.copy(out, r.current)
	}
	if err != nil || next == nil {
		next.close()
		return err
	}
	r.current.close()
	r.current = next
	return r.copy(out, next)
}
