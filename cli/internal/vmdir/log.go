package vmdir

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
)

const (
	logFile      = "workload.log"
	olderLogFile = logFile + ".1"
	maxLogSize   = 32 << 20
)

// LogWriter appends to the workload's log, of which it keeps the last 32 to 64 MiB.
type LogWriter struct {
	dir  Dir
	mu   sync.Mutex
	file *os.File
	size int64
}

// LogWriter opens the log. The caller holds the lock.
func (d Dir) LogWriter() (*LogWriter, error) {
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

// Write never fails, because a full disk should cost the log and not the VM.
func (w *LogWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.size >= maxLogSize && os.Rename(w.dir.path(logFile), w.dir.path(olderLogFile)) == nil {
		_ = w.open()
	}
	n, _ := w.file.Write(p)
	w.size += int64(n)
	return len(p), nil
}

// CopyLog writes the log to out. With follow it goes on until the VM has stopped.
func (d Dir) CopyLog(ctx context.Context, out io.Writer, follow bool) error {
	var current *os.File
	defer func() { current.Close() }()
	// advance finishes the file that is open, and moves on if another has that name.
	advance := func(name string) error {
		next, err := os.Open(d.path(name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if current != nil {
			if _, err := io.Copy(out, current); err != nil || next == nil || sameFile(current, next) {
				next.Close()
				return err
			}
			current.Close()
		}
		if current = next; current == nil {
			return nil
		}
		_, err = io.Copy(out, current)
		return err
	}
	if err := advance(olderLogFile); err != nil {
		return err
	}
	for {
		more := follow && d.Locked()
		if err := advance(logFile); err != nil || !more {
			return err
		}
		if err := Pause(ctx); err != nil {
			return err
		}
	}
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
