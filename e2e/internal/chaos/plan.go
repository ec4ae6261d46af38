// Package chaos resizes, migrates, suspends and snapshots a real Postgres while it injects seeded faults, on
// one host or in a cluster, and checks the promises of docs/guarantees.md after each.
//
// A seed fixes the operations, the faults and the points at which they are injected. It does not fix
// how the processes are scheduled.
package chaos

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/proto/units"
)

type operation string

const (
	resize           operation = "resize"
	migrate          operation = "migrate"
	suspend          operation = "suspend and resume"
	migrateSuspended operation = "migrate while suspended"
	snapshot         operation = "snapshot"
	restore          operation = "snapshot and restore"
)

// injectionPoint is a point in an operation.
type injectionPoint struct {
	operation operation
	// failpoint is where a runner is held during the injection. Without one, a delay is used.
	failpoint string
	// What exists at that point.
	target, sourceQEMU, targetQEMU, guestRuns bool
	// committed is whether the target may have the VM.
	committed bool
	// disksOnly leaves the memory out of a snapshot.
	disksOnly bool
}

var injectionPoints = []injectionPoint{
	{operation: resize, sourceQEMU: true, guestRuns: true},
	{operation: resize, sourceQEMU: true, guestRuns: true},
	{operation: migrate, sourceQEMU: true, committed: true},
	{operation: migrate, failpoint: "target-offered", target: true, sourceQEMU: true, guestRuns: true},
	{operation: migrate, failpoint: "target-started", target: true, sourceQEMU: true, targetQEMU: true, guestRuns: true},
	{operation: migrate, failpoint: "source-copying-disk", target: true, sourceQEMU: true, targetQEMU: true,
		guestRuns: true},
	{operation: migrate, failpoint: "source-copying-memory", target: true, sourceQEMU: true, targetQEMU: true},
	{operation: migrate, failpoint: "source-paused", target: true, sourceQEMU: true, targetQEMU: true},
	{operation: migrate, failpoint: "source-disk-finished", target: true, sourceQEMU: true, targetQEMU: true},
	{operation: migrate, failpoint: "target-loaded", target: true, sourceQEMU: true, targetQEMU: true},
	{operation: migrate, failpoint: "source-marked", target: true, sourceQEMU: true, targetQEMU: true, committed: true},
	{operation: migrate, failpoint: "source-committed", target: true, targetQEMU: true, committed: true},
	{operation: migrate, failpoint: "target-committed", target: true, targetQEMU: true, committed: true},
	{operation: suspend, failpoint: "sleep-saved", sourceQEMU: true},
	{operation: suspend, failpoint: "wake-loaded", sourceQEMU: true},
	{operation: migrateSuspended, failpoint: "target-offered", target: true},
	{operation: migrateSuspended, failpoint: "source-copying-files", target: true},
	{operation: migrateSuspended, failpoint: "source-marked", target: true, committed: true},
	{operation: migrateSuspended, failpoint: "target-committed", target: true, committed: true},
	{operation: snapshot, sourceQEMU: true},
	{operation: snapshot, failpoint: "snapshot-copying-memory", sourceQEMU: true, guestRuns: true},
	{operation: snapshot, failpoint: "snapshot-paused", sourceQEMU: true},
	{operation: snapshot, failpoint: "snapshot-paused", sourceQEMU: true, disksOnly: true},
	{operation: snapshot, failpoint: "snapshot-copying-disk", sourceQEMU: true, guestRuns: true},
	{operation: snapshot, failpoint: "snapshot-copying-disk", sourceQEMU: true, guestRuns: true, disksOnly: true},
	{operation: snapshot, failpoint: "snapshot-stored", sourceQEMU: true, guestRuns: true},
	{operation: restore, failpoint: "restore-writing"},
	{operation: restore, failpoint: "restore-written", sourceQEMU: true},
	{operation: restore, failpoint: "restore-written", disksOnly: true},
}

// points returns where the environment's faults are injected, of the operations that the flags select.
func (w Environment) points() ([]injectionPoint, error) {
	wanted, err := regexp.Compile(*onlyOperations)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(injectionPoints), func(m injectionPoint) bool {
		return !wanted.MatchString(string(m.operation)) ||
			w.OnlyMigrations && m.operation != migrate && m.operation != migrateSuspended ||
			!w.Snapshots && (m.operation == snapshot || m.operation == restore)
	}), nil
}

// step is an operation with a fault in it.
type step struct {
	injectionPoint
	fault *Fault
	// delay is for a point with no failpoint, and duration is how long the fault lasts.
	delay, duration time.Duration
	cpus            units.MilliCPU
	memory          units.Bytes
}

func (s step) String() string {
	at := "at " + s.failpoint
	if s.failpoint == "" {
		at = fmt.Sprint("after ", s.delay)
	}
	if s.disksOnly {
		at = "disks only, " + at
	}
	return fmt.Sprintf("%s, %s: %s (%s)", s.operation, at, s.fault.Name, s.duration)
}

// plan shuffles the faults, so that each is used once before any is used twice.
func plan(seed uint64, count int, faults []Fault, points []injectionPoint) (steps []step) {
	random := rand.New(rand.NewPCG(seed, 0))
	millis := func(most int) time.Duration { return time.Duration(random.IntN(most)) * time.Millisecond }
	var order []int
	for range count {
		if len(order) == 0 {
			order = random.Perm(len(faults))
		}
		fault := &faults[order[0]]
		order = order[1:]
		possible := fault.among(points)
		s := step{
			injectionPoint: possible[random.IntN(len(possible))], fault: fault, delay: millis(1000), duration: millis(3000),
			cpus:   units.MilliCPU(1000 + 500*random.IntN(3)),
			memory: slot * units.Bytes(minSlots+random.IntN(maxSlots-minSlots+1)),
		}
		// Now and then one outlasts the timeouts between the parts.
		if random.IntN(6) == 0 {
			s.duration += 15 * time.Second
		}
		steps = append(steps, s)
	}
	return steps
}
