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

// freezer keeps the workload frozen from the start of a suspend until the clock has been corrected after the resume.
type freezer struct {
	mu   sync.Mutex
	hold cgroup.Freezer
	// thawed is the sequence number of the latest OpClock. It cancels any earlier freeze request.
	thawed uint64
}

// freeze freezes the workload and flushes its writes to disk.
func (f *freezer) freeze(sequence uint64) error {
	defer unix.Sync()
	f.mu.Lock()
	defer f.mu.Unlock()
	if sequence < f.thawed {
		return nil
	}
	return f.hold.Set(true)
}

// resume runs after any pause: it sets the clock, and thaws the workload if it was frozen.
func (f *freezer) resume(sequence uint64, r guestapi.Request) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := system.SetClock(r.Time)
	f.thawed = max(f.thawed, sequence)
	if !f.hold.Frozen() {
		return err
	}
	// The workload may have removed /dev/urandom, and must be thawed anyway.
	if err := system.Reseed(r.Seed); err != nil {
		log.Print(err)
	}
	return errors.Join(err, f.hold.Set(false))
}

// unlessResumed drops a clock correction that was sent before the latest resume, because it was computed before the
// pause.
func (f *freezer) unlessResumed(sequence uint64, correct func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if sequence < f.thawed {
		return nil
	}
	return correct()
}

// correctDrift makes the correction that an OpTime asks for, if any.
func correctDrift(r guestapi.Request) error {
	switch {
	case !r.Time.IsZero():
		return system.StepClock(r.Time)
	case r.Slew != 0:
		return system.SlewClock(r.Slew.Duration())
	default:
		return nil
	}
}
