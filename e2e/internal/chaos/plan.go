// Package chaos resizes, migrates and suspends a real Postgres while seeded faults strike, on
// one host or in a cluster, and checks the promises of docs/guarantees.md after each.
//
// A seed fixes the operations, the faults and the points at which they strike. It does not fix
// how the processes are scheduled.
package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/proto/units"
)

type operation string

const (
	resize     operation = "resize"
	migrate    operation = "migrate"
	sleep      operation = "sleep and wake"
	moveAsleep operation = "migrate asleep"
)

// moment is a point in an operation.
type moment struct {
	operation operation
	// failpoint is where a runner is held while the fault strikes. Without one, it strikes after a delay.
	failpoint string
	// What there is at that point.
	target, sourceQEMU, targetQEMU, guestRuns bool
	// committed is whether the target may have the VM.
	committed bool
}

var moments = []moment{
	{operation: resize, sourceQEMU: true, guestRuns: true},
	{operation: resize, sourceQEMU: true, guestRuns: true},
	{operation: migrate, sourceQEMU: true, committed: true},
	{operation: migrate, failpoint: "target-offered", target: true, sourceQEMU: true, guestRuns: true},
	{operation: migrate, failpoint: "target-started", target: true, sourceQEMU: true, targetQEMU: true, guestRuns: true},
	{
		operation: migrate, failpoint: "source-copying-disk", target: true, sourceQEMU: true,
		targetQEMU: true, guestRuns: true,
	},
	{operation: migrate, failpoint: "source-copying-memory", target: true, sourceQEMU: true, targetQEMU: true},
	{operation: migrate, failpoint: "source-paused", target: true, sourceQEMU: true, targetQEMU: true},
	{operation: migrate, failpoint: "source-disk-finished", target: true, sourceQEMU: true, targetQEMU: true},
	{operation: migrate, failpoint: "target-loaded", target: true, sourceQEMU: true, targetQEMU: true},
	{operation: migrate, failpoint: "source-committed", target: true, targetQEMU: true, committed: true},
	{operation: migrate, failpoint: "target-committed", target: true, targetQEMU: true, committed: true},
	{operation: sleep, failpoint: "sleep-saved", sourceQEMU: true},
	{operation: sleep, failpoint: "wake-loaded", sourceQEMU: true},
	{operation: moveAsleep, failpoint: "source-copying-files", target: true},
	{operation: moveAsleep, failpoint: "target-committed", target: true, committed: true},
}

// step is an operation with a fault in it.
type step struct {
	moment
	fault *Fault
	// delay is for a moment with no failpoint, and lasts is how long the fault does.
	delay, lasts time.Duration
	cpus         units.MilliCPU
	memory       units.Bytes
}

func (s step) String() string {
	at := "at " + s.failpoint
	if s.failpoint == "" {
		at = fmt.Sprint("after ", s.delay)
	}
	return fmt.Sprintf("%s, %s: %s (%s)", s.operation, at, s.fault.Name, s.lasts)
}

// plan deals the faults like cards, so that each comes once before any comes twice.
func plan(seed uint64, count int, faults []Fault) (steps []step) {
	random := rand.New(rand.NewPCG(seed, 0))
	millis := func(most int) time.Duration { return time.Duration(random.IntN(most)) * time.Millisecond }
	var deck []int
	for range count {
		if len(deck) == 0 {
			deck = random.Perm(len(faults))
		}
		fault := &faults[deck[0]]
		deck = deck[1:]
		possible := slices.DeleteFunc(slices.Clone(moments), func(m moment) bool {
			return fault.needs != nil && !fault.needs(m)
		})
		s := step{
			moment: possible[random.IntN(len(possible))], fault: fault, delay: millis(1000), lasts: millis(3000),
			cpus:   units.MilliCPU(1000 + 500*random.IntN(3)),
			memory: slot * units.Bytes(leastSlots+random.IntN(mostSlots-leastSlots+1)),
		}
		// Now and then one outlasts the timeouts between the parts.
		if random.IntN(6) == 0 {
			s.lasts += 15 * time.Second
		}
		steps = append(steps, s)
	}
	return steps
}
