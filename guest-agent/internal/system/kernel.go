package system

import (
	"fmt"
	"os"
	"sync"
	"time"
	"unsafe"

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

// urandom stays open from Prepare on, because the workload may remove the device.
var urandom = sync.OnceValues(func() (int, error) { return unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0) })

// Reseed mixes a seed into the kernel's entropy pool, and reseeds the generator from it at once. The seed counts as
// entropy, because a generator that lacks its first 256 bits ignores the pool.
func Reseed(seed []byte) error {
	// This is the kernel's struct rand_pool_info.
	var pool struct {
		bits, size int32
		seed       [32]byte
	}
	pool.size = int32(copy(pool.seed[:], seed))
	pool.bits = 8 * pool.size
	fd, err := urandom()
	if err == nil {
		err = ioctl(fd, unix.RNDADDENTROPY, unsafe.Pointer(&pool))
	}
	if err == nil {
		err = ioctl(fd, unix.RNDRESEEDCRNG, nil)
	}
	if err != nil {
		return fmt.Errorf("reseed the random generator: %w", err)
	}
	return nil
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument)); errno != 0 {
		return errno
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
