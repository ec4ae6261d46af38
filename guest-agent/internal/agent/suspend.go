package agent

import (
	"context"
	"errors"
	"log"
	"sync"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// freezer keeps the workload frozen from before a snapshot until the clock has been corrected after it.
type freezer struct {
	mu   sync.Mutex
	hold cgroup.Freezer
	// frozen follows hold.
	frozen watch.Value[bool]
	// thawed is the sequence number of the latest OpClock. It cancels any earlier freeze request.
	thawed uint64
}

func (f *freezer) freeze(sequence uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if sequence < f.thawed {
		return nil
	}
	f.frozen.Set(true)
	return f.hold.Set(true)
}

// awaitThaw fails if ctx has ended, even if the workload runs. A command that arrives during a snapshot thus starts
// only in the VM that it was sent to, and not in the copies.
func (f *freezer) awaitThaw(ctx context.Context) error {
	_, _ = f.frozen.WaitFor(ctx, func(frozen bool) bool { return !frozen })
	return ctx.Err()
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
	defer f.frozen.Set(false)
	// The workload must be thawed anyway.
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
