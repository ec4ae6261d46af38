// Package cachedir builds cached directories atomically: a reader never sees an incomplete one, even with concurrent or
// interrupted builders.
package cachedir

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/atomicfile"
)

const lockRetryInterval = 100 * time.Millisecond

// Draft is the next content of a cached directory. A directory has one draft at a time.
type Draft struct {
	// Out replaces the directory on Commit.
	Out string
	// Scratch holds intermediate files, and is never kept.
	Scratch string

	dir  string
	work string
	lock *flock.Flock
}

// Begin starts a draft of dir. If another process has one open, it prints that to progress and waits, so the caller
// should then check again whether dir still needs to be built.
func Begin(ctx context.Context, dir string, progress io.Writer) (*Draft, error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return nil, err
	}
	hidden := filepath.Join(filepath.Dir(dir), "."+filepath.Base(dir))
	d := &Draft{dir: dir, work: hidden + ".draft", lock: flock.New(hidden + ".lock")}
	d.Out, d.Scratch = filepath.Join(d.work, "out"), filepath.Join(d.work, "scratch")

	locked, err := d.lock.TryLock()
	if err == nil && !locked {
		fmt.Fprintf(progress, "Waiting for another process that is building %s\n", dir)
		_, err = d.lock.TryLockContext(ctx, lockRetryInterval)
	}
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	// A process that was killed leaves its draft behind.
	if err := errors.Join(os.RemoveAll(d.work), os.MkdirAll(d.Out, 0o755), os.Mkdir(d.Scratch, 0o755)); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Commit replaces the directory with Out, durably, and makes it readable by everyone: QEMU
// may run as another user.
func (d *Draft) Commit() error {
	// Remove Scratch first, so that the sync does not write it to disk.
	if err := os.RemoveAll(d.Scratch); err != nil {
		return err
	}
	if err := errors.Join(makeReadable(d.Out), syncFileSystem(d.Out)); err != nil {
		return err
	}
	err := os.Rename(d.Out, d.dir)
	if errors.Is(err, fs.ErrExist) {
		err = unix.Renameat2(unix.AT_FDCWD, d.Out, unix.AT_FDCWD, d.dir, unix.RENAME_EXCHANGE)
	}
	if err != nil {
		return fmt.Errorf("replace %s: %w", d.dir, err)
	}
	return atomicfile.SyncDir(filepath.Dir(d.dir))
}

// Close discards whatever was not committed and lets the next draft begin.
func (d *Draft) Close() error {
	return errors.Join(os.RemoveAll(d.work), d.lock.Unlock())
}

// Ensure builds dir with fill, unless it exists.
func Ensure(ctx context.Context, dir string, progress io.Writer, fill func(*Draft) error) error {
	if exists(dir) {
		return nil
	}
	d, err := Begin(ctx, dir, progress)
	if err != nil {
		return err
	}
	defer d.Close()
	if exists(dir) {
		return nil
	}
	if err := fill(d); err != nil {
		return err
	}
	return d.Commit()
}

// Key returns a short digest of the inputs that a directory is built from.
func Key(inputs ...string) string {
	h := sha256.New()
	for _, in := range inputs {
		fmt.Fprintf(h, "%d:%s", len(in), in)
	}
	return hex.EncodeToString(h.Sum(nil)[:8])
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func makeReadable(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if info.Mode()&0o100 != 0 {
			return os.Chmod(path, 0o755)
		}
		return os.Chmod(path, 0o644)
	})
}

func syncFileSystem(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd())))
}
