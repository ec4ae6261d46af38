package store

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ErrLocked means that a supervisor or another command holds the VM's lock.
var ErrLocked = errors.New("the VM is in use")

const lockFile = "lock"

// pollInterval is for waiting on other processes, where the kernel offers no cancellable call.
const pollInterval = 20 * time.Millisecond

// Lock locks the VM. The lock is held until every process has closed the file, so it can be passed to a supervisor, and
// is released when that exits. Taking it finishes a Swap that was interrupted.
func (d VMDir) Lock() (*os.File, error) {
	f, err := os.OpenFile(d.path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		f.Close()
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			return nil, ErrLocked
		}
		return nil, err
	}
	if err := d.finishSwap(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Locked reports whether the VM is locked, without taking the lock.
func (d VMDir) Locked() bool { return isLocked(os.Open(d.path(lockFile))) }

func isLocked(f *os.File, err error) bool {
	if err != nil {
		return false
	}
	defer f.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// SleepBeforePoll waits before the next poll of the lock or the log.
func SleepBeforePoll(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(pollInterval):
		return nil
	}
}
