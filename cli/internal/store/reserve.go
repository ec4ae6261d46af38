package store

import (
	"errors"
	"os"

	"github.com/bellows-vm/bellows/internal/atomicfile"
)

const (
	reserveFile = recordFile + ".last"
	// reserveMargin is for the status, and for a spec that grows.
	reserveMargin = 64 << 10
)

// Reserve sets room aside for SaveLast, so that a VM's end is recorded on full storage too.
func (d VMDir) Reserve() error {
	record, err := os.ReadFile(d.path(recordFile))
	if err != nil {
		return err
	}
	return os.WriteFile(d.path(reserveFile), make([]byte, len(record)+reserveMargin), 0o600)
}

// SaveLast is Save into the room that Reserve has set aside.
func (d VMDir) SaveLast(r Record) error {
	data, err := r.encode()
	if err != nil {
		return err
	}
	f, err := os.OpenFile(d.path(reserveFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	err = errors.Join(err, f.Truncate(int64(len(data))), f.Sync(), f.Close())
	if err == nil {
		err = os.Rename(f.Name(), d.path(recordFile))
	}
	return errors.Join(err, atomicfile.SyncDir(string(d)))
}
