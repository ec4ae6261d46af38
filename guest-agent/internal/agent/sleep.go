package agent

import (
	"errors"
	"log"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// freeze leaves the disks with all that the workload has written.
func (a *agent) freeze() error {
	a.frozen.Store(true)
	err := cgroup.Freeze(true)
	unix.Sync()
	return err
}

// catchUp follows any pause. A workload that was frozen does not run before it is done.
func (a *agent) catchUp(r guestapi.Request) error {
	err := system.SetClock(r.Time)
	if !a.frozen.Swap(false) {
		return err
	}
	// The workload may have taken the device away, and must run again all the same.
	if err := system.Reseed(r.Seed); err != nil {
		log.Print(err)
	}
	return errors.Join(err, cgroup.Freeze(false))
}
