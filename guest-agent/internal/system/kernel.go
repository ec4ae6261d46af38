package system

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// clockTolerance is about how stale the runner's time is when it arrives. A smaller
// correction would as likely make the clock worse.
const clockTolerance = 10 * time.Millisecond

// SetClock corrects the clock to the runner's time.
func SetClock(now time.Time) error {
	// The message took time to arrive, so a clock that seems slightly ahead may be right. And a clock that goes backward
	// harms a workload more than one that is ahead.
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

// SlewClock gradually advances the clock by gain, at 0.5 ms per second. It replaces an earlier slew.
func SlewClock(gain time.Duration) error {
	_, err := unix.Adjtimex(&unix.Timex{Modes: unix.ADJ_OFFSET_SINGLESHOT, Offset: gain.Microseconds()})
	return err
}

// Reseed mixes a seed into the kernel's entropy pool, and reseeds the generator from it at once.
func Reseed(seed []byte) error {
	f, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err == nil {
		defer f.Close()
		_, err = f.Write(seed)
	}
	if err == nil {
		err = unix.IoctlSetInt(int(f.Fd()), unix.RNDRESEEDCRNG, 0)
	}
	// ENODATA: the generator is not initialized yet, and will be seeded from the pool.
	if err != nil && !errors.Is(err, unix.ENODATA) {
		return fmt.Errorf("reseed the random generator: %w", err)
	}
	return nil
}

// OOMKill triggers the kernel's OOM killer, which never picks the agent. It returns before the kill.
func OOMKill() error {
	if err := os.WriteFile("/proc/sysrq-trigger", []byte("f"), 0); err != nil {
		return fmt.Errorf("call the OOM killer: %w", err)
	}
	return nil
}
