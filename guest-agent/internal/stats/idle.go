package stats

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/process"
)

// idleDelay bounds the time until the next poll of an idle guest. The zero value means that it is not idle.
type idleDelay struct{ least, most time.Duration }

// idleTimer polls an idle guest, while rarely waking its vCPU.
//
// It sleeps with a long timer slack. The kernel ends such a sleep at the first timer interrupt after the minimum time.
// A busy vCPU has one at every tick and an idle one has few, so a poll comes as soon as the workload runs.
type idleTimer struct {
	poll  func() idleDelay
	begin chan idleDelay
}

// newIdleTimer takes a function that polls, and returns the next delay.
func newIdleTimer(look func() idleDelay) *idleTimer {
	r := &idleTimer{poll: look, begin: make(chan idleDelay, 1)}
	go r.run()
	return r
}

// start calls poll repeatedly until it returns the zero delay.
func (r *idleTimer) start(first idleDelay) {
	select {
	case r.begin <- first:
	default:
	}
}

// close does not wait for a sleep in progress, which ends in one more poll.
func (r *idleTimer) close() { close(r.begin) }

func (r *idleTimer) run() {
	for next := range r.begin {
		// The thread is never unlocked, so it exits with the goroutine and takes its slack along.
		runtime.LockOSThread()
		for ; next != (idleDelay{}); next = r.poll() {
			process.SetTimerSlack(next.most - next.least)
			// Each clock has a timer queue ordered by latest expiry, and the kernel checks only its head. On CLOCK_MONOTONIC the
			// tick itself would always be at the head.
			least := unix.NsecToTimespec(next.least.Nanoseconds())
			_ = unix.ClockNanosleep(unix.CLOCK_BOOTTIME, 0, &least, nil)
		}
	}
}
