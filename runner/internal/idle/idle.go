// Package idle decides, from samples, when a VM has been idle for long enough to sleep.
package idle

import (
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Sample is one look at a VM.
type Sample struct {
	At time.Time
	// CPU is all that the VM has used so far.
	CPU time.Duration
	// Size is how much it may use. A small VM that uses nearly all of that is busy, whatever the wish says.
	Size units.MilliCPU
	// Wanted is whether anyone has had dealings with it since the last sample.
	Wanted bool
}

// Stretch is the time in which the VM has been idle. Its zero value has yet to begin.
type Stretch struct{ first, last Sample }

// Interval returns how often to take a sample.
func Interval(w runnerapi.SleepSpec) time.Duration {
	return min(max(w.AfterIdle.Duration()/10, 250*time.Millisecond), 5*time.Second)
}

// Next takes a sample, and reports whether the VM should sleep. Its use of CPU is averaged over
// the idle time, so that a short burst, such as a probe's, does not keep it awake for ever. But it
// does not sleep in the middle of one.
func (s Stretch) Next(now Sample, w runnerapi.SleepSpec) (next Stretch, sleep bool) {
	allowed := func(d time.Duration) time.Duration {
		return time.Duration(float64(d) * float64(min(w.IdleCPU, now.Size*4/5)) / float64(units.CPU))
	}
	lasted, needed := now.At.Sub(s.first.At), w.AfterIdle.Duration()
	if s.first.At.IsZero() || now.Wanted || now.CPU-s.first.CPU > allowed(max(lasted, needed)) {
		return Stretch{now, now}, false
	}
	return Stretch{s.first, now}, lasted >= needed && now.CPU-s.last.CPU <= allowed(now.At.Sub(s.last.At))
}
