// Package probe loads a guest from inside, and times its growth on the guest's own clock.
// It relies on neither the agent nor the runner for either end of a sample.
package probe

import (
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/units"
)

// Load is a way to make a VM grow.
type Load string

const (
	// Ramp allocates steadily, through one threshold after another.
	Ramp Load = "ramp"
	// Jump rests a little under each threshold, and then allocates across it at full speed.
	Jump Load = "jump"
	// Spin rests, and then starts more busy threads than there are vCPUs.
	Spin Load = "spin"
)

// Request is a load for a VM that has one vCPU and its boot memory.
type Request struct {
	Load Load
	// Growths is how often the VM is to grow. Spin has it grow once.
	Growths int
	// Boot is the VM's memory now, and Slot is what it grows by.
	Boot, Slot units.Bytes
	// Target is the share in use above which it should.
	Target units.Percent
}

// Result accounts for each growth.
type Result struct {
	Took []time.Duration
	// Early counts those that came before their cause, and so have no time.
	Early int
}

// growTimeout is how long a VM may take to grow before the probe gives up.
const growTimeout = 30 * time.Second

// Run puts the load on the machine that it is called on.
func Run(r Request) (Result, error) {
	switch r.Load {
	case Ramp:
		return loadMemory(r, (*allocator).ramp)
	case Jump:
		return loadMemory(r, (*allocator).jump)
	case Spin:
		return spin()
	default:
		return Result{}, fmt.Errorf("there is no load %q", r.Load)
	}
}

// rest lasts until the agent has stopped sampling fast. Its length varies so that a load
// does not always start at the same point between two of the agent's slow samples.
func rest() { time.Sleep(time.Second + rand.N(time.Second/2)) }

// nanosleep is a sleep that bypasses Go's scheduler, which is costly under emulation. A signal may
// cut it short.
func nanosleep(d time.Duration) {
	if d > 0 {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(d.Nanoseconds())), nil)
	}
}
