package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/atomicfile"
)

// intentFile is apart from the record, which a running supervisor owns. It is empty after a stop, so that one can be
// recorded on a full disk.
const intentFile = "intent.json"

// Intent is whether a VM should run, and how it was started. That of a VM of the first release is zero.
type Intent struct {
	FormatVersion int   `json:"formatVersion"`
	State         State `json:"state,omitempty"`
	// Boot identifies the boot of the host in which the VM was started, or became Due.
	Boot string `json:"boot,omitempty"`
	// Resume means that the host's shutdown suspended the VM, rather than found it suspended.
	Resume bool `json:"resume,omitempty"`
	// Failure is why the last attempt to start a VM that is Due failed.
	Failure string `json:"failure,omitempty"`
	// Service is the operator's own systemd service that starts and stops the VM, if any.
	Service string `json:"service,omitempty"`
	// Program is the bellows that started it, and Settings the variables that it did so with.
	Program  string   `json:"program,omitempty"`
	Settings []string `json:"settings,omitempty"`
}

// State is the last thing that was asked of a VM.
type State string

const (
	// Started means that it should run until it ends by itself.
	Started State = ""
	// Stopped means that only a command starts it. It may be running, in the foreground or for repair.
	Stopped State = "Stopped"
	// Held means that it is stopped for the host's shutdown.
	Held State = "Held"
	// Due means that the watcher is to start it.
	Due State = "Due"
)

// Intent reads the VM's intent.
func (d VMDir) Intent() (i Intent, err error) {
	info, err := os.Stat(d.path(intentFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return i, nil
	case err == nil && info.Size() == 0:
		return Intent{State: Stopped}, nil
	}
	err = readPrivate(d.path(intentFile), &i, &i.FormatVersion)
	return i, err
}

// SetIntent replaces the VM's intent, durably. The caller need not hold the VM's lock.
func (d VMDir) SetIntent(i Intent) error {
	return d.exclusively(func() error { return d.writeIntent(i) })
}

// EditIntent is like SetIntent for a change, which may return false to make none.
func (d VMDir) EditIntent(change func(*Intent) bool) error {
	return d.exclusively(func() error {
		i, err := d.Intent()
		if err != nil || !change(&i) {
			return err
		}
		return d.writeIntent(i)
	})
}

// Hold records that the VM is being stopped by something other than its user, and so should still run.
func (d VMDir) Hold() error {
	return d.EditIntent(func(i *Intent) bool {
		was := i.State
		i.State = Held
		return was == Started || was == Due
	})
}

func (d VMDir) writeIntent(i Intent) error {
	if i.State != Stopped {
		i.FormatVersion = privateFormatVersion
		return writePrivate(d.path(intentFile), i)
	}
	f, err := os.OpenFile(d.path(intentFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close(), atomicfile.SyncDir(string(d)))
}

// exclusively orders the changes to the files that are written without the VM's lock.
func (d VMDir) exclusively(change func() error) error {
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	return change()
}

// AwaitUnlocked blocks its thread until nothing holds the VM's lock.
func (d VMDir) AwaitUnlocked() error {
	f, err := os.Open(d.path(lockFile))
	if err != nil {
		return err
	}
	defer f.Close()
	for {
		err := unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_RDLCK})
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// LockID tells the VM's lock from any other that is open. It is zero if there is none.
func (d VMDir) LockID() uint64 {
	var info unix.Stat_t
	_ = unix.Stat(d.path(lockFile), &info)
	return info.Ino
}

// WatcherDir is the directory of the process that starts a host's VMs again.
type WatcherDir string

// WatcherOf returns that directory, which need not exist.
func WatcherOf(home string) WatcherDir { return WatcherDir(filepath.Join(home, "watcher")) }

// Lock returns the lock that the watcher holds, or ErrLocked.
func (w WatcherDir) Lock() (*os.File, error) {
	if err := os.MkdirAll(string(w), 0o700); err != nil {
		return nil, err
	}
	return VMDir(w).Lock()
}

// Running reports whether there is a watcher.
func (w WatcherDir) Running() bool { return VMDir(w).Locked() }

// Socket returns the path of its socket.
func (w WatcherDir) Socket() string { return filepath.Join(string(w), "watcher.sock") }

// UnitFile returns the file that names the systemd unit that last started the host's VMs.
func (w WatcherDir) UnitFile() string { return filepath.Join(string(w), "unit.json") }
