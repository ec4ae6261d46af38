package agent

import (
	"errors"
	"log"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// freezer keeps the workload from running between a sleep's start and the clock being right again.
type freezer struct {
	mu     sync.Mutex
	frozen bool
	// thawed is the order of the latest request for the clock. A freeze from before it has been called off.
	thawed uint64
}

// freeze leaves the disks with all that the workload has written.
func (f *freezer) freeze(order uint64) error {
	defer unix.Sync()
	f.mu.Lock()
	defer f.mu.Unlock()
	if order < f.thawed || f.frozen {
		return nil
	}
	// A process that is started in a frozen cgroup holds its parent's thread where Go's collector
	// cannot stop it, and then the agent would never hear that it should thaw.
	syscall.ForkLock.RLock()
	f.frozen = true
	return cgroup.Freeze(true)
}

// catchUp follows any pause.
func (f *freezer) catchUp(order uint64, r guestapi.Request) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := system.SetClock(r.Time)
	if f.thawed = max(f.thawed, order); !f.frozen {
		return err
	}
	// The workload may have taken the device away, and must run again all the same.
	if err := system.Reseed(r.Seed); err != nil {
		log.Print(err)
	}
	f.frozen = false
	defer syscall.ForkLock.RUnlock()
	return errors.Join(err, cgroup.Freeze(false))
}

// unlessCaughtUp drops a correction of the clock that a later catchUp has overtaken: it was
// worked out before a pause.
func (f *freezer) unlessCaughtUp(order uint64, correct func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if order < f.thawed {
		return nil
	}
	return correct()
}
