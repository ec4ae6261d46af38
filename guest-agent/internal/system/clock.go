package system

import (
	"time"

	"golang.org/x/sys/unix"
)

// clockTolerance is about how stale the runner's time is when it arrives. A smaller
// correction would as likely make the clock worse.
const clockTolerance = 10 * time.Millisecond

// SetClock corrects the clock to the runner's time.
func SetClock(now time.Time) error {
	// The message took time to arrive, so a clock that seems a little ahead is not, and a
	// workload minds time going back more than it minds being early.
	if behind := time.Until(now); behind < clockTolerance && behind > -time.Second {
		return nil
	}
	return StepClock(now)
}

// StepClock sets the clock, which also ends a slew.
func StepClock(now time.Time) error {
	ts := unix.NsecToTimespec(now.UnixNano())
	return unix.ClockSettime(unix.CLOCK_REALTIME, &ts)
}

// SlewClock has the clock gain so much, at 0.5 ms a second. It replaces an earlier slew.
func SlewClock(gain time.Duration) error {
	_, err := unix.Adjtimex(&unix.Timex{Modes: unix.ADJ_OFFSET_SINGLESHOT, Offset: gain.Microseconds()})
	return err
}
