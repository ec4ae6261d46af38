package store

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"github.com/bellows-vm/bellows/proto/units"
)

const (
	logFile      = "workload.log"
	olderLogFile = logFile + ".1"
	maxLogSize   = 32 << 20
	// maxLag is how large the log grows while a reader has yet to finish the older part.
	maxLag = units.GiB
)

// LogWriter appends to the workload's log, of which it keeps the last 32 to 64 MiB, and more
// for a reader that is behind.
type LogWriter struct {
	dir  VMDir
	mu   sync.Mutex
	file *os.File
	size int64
	// lost counts the bytes that could not be written, and cause is the latest reason.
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

// Write never fails, because a full disk should cost the log and not the VM.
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

// rotate replaces the older part, unless a reader has that locked.
func (w *LogWriter) rotate() {
	older, err := os.Open(w.dir.path(olderLogFile))
	if err == nil {
		defer older.Close()
		busy := syscall.Flock(int(older.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if busy != nil && w.size < int64(maxLag) {
			return
		}
	}
	err = os.Rename(w.dir.path(logFile), w.dir.path(olderLogFile))
	if err == nil {
		_ = w.open()
	}
}

// Lost returns how many bytes are missing from the log, and why.
func (w *LogWriter) Lost() (bytes int64, cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lost, w.cause
}
