package agent

import (
	"errors"
	"log"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// freezer keeps the workload from running between a sleep's start and the clock being right again.
type freezer struct {
	mu   sync.Mutex
	hold cgroup.Freezer
	// thawed is the order of the latest request for the clock. A freeze from before it has been called off.
	thawed uint64
}

// freeze leaves the disks with all that the workload has written.
func (f *freezer) freeze(order uint64) error {
	defer unix.Sync()
	f.mu.Lock()
	defer f.mu.Unlock()
	if order < f.thawed {
		return nil
	}
	return f.hold.Set(true)
}

// catchUp follows any pause.
func (f *freezer) catchUp(order uint64, r guestapi.Request) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := system.SetClock(r.Time)
	f.thawed = max(f.thawed, order)
	if !f.hold.Frozen() {
		return err
	}
	// The workload may have taken the device away, and must run again all the same.
	if err := system.Reseed(r.Seed); err != nil {
		log.Print(err)
	}
	return errors.Join(err, f.hold.Set(false))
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
