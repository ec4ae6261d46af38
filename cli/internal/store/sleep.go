package store

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// AsleepSince returns when the VM's state was saved, or zero if it does not sleep.
func (d VMDir) AsleepSince() (since time.Time) {
	for _, n := range d.runners() {
		if info, err := os.Stat(filepath.Join(d.Runner(n), runnerapi.SleepFile)); err == nil {
			since = info.ModTime()
		}
	}
	return since
}

// PowerOff is Settle, and also ends any sleep, so that the VM next boots from its disks.
func (d VMDir) PowerOff() (int, error) {
	holder, err := d.Settle()
	for _, name := range []string{runnerapi.SleepFile, runnerapi.SleepMemoryFile, runnerapi.ScratchDir} {
		err = errors.Join(err, os.RemoveAll(filepath.Join(d.Runner(holder), name)))
	}
	return holder, err
}
