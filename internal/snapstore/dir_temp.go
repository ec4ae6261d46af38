package snapstore

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Temporary returns an empty Dir, hidden in d, for snapshots that only the caller needs. It lasts until remove is
// called or, if the process is killed, until the next RemoveUnfinished.
func (d Dir) Temporary() (temp Dir, remove func(), err error) {
	path, lock, err := d.createHidden()
	if err != nil {
		return "", nil, err
	}
	// A Dir locks its own directory, so it cannot be the one that is locked here.
	temp, remove = Dir(filepath.Join(path, "snapshots")), func() {
		_ = os.RemoveAll(path)
		lock.Close()
	}
	if err := os.Mkdir(string(temp), 0o700); err != nil {
		remove()
		return "", nil, err
	}
	return temp, remove, nil
}

// createHidden returns a new directory, and the lock that keeps RemoveUnfinished away from it.
func (d Dir) createHidden() (string, *os.File, error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return "", nil, err
	}
	d.RemoveUnfinished()
	// This lock protects the new directory until that has its own.
	parent, err := lockDir(string(d), unix.LOCK_SH)
	if err != nil {
		return "", nil, err
	}
	defer parent.Close()
	path := d.path(hiddenPrefix + rand.Text())
	if err := os.Mkdir(path, 0o700); err != nil {
		return "", nil, err
	}
	lock, err := lockDir(path, unix.LOCK_EX)
	return path, lock, err
}
