package signals

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/slack"
)

// rest is the bounds of the time until a look. The zero value means no rest.
type rest struct{ least, most time.Duration }

// rester makes the looks of a guest at rest, and seldom wakes its vCPU for them.
//
// It sleeps with a long timer slack. The kernel ends such a sleep at the first timer
// interrupt after its least time, and a vCPU has one at every tick while anything runs on it
// and few while it is idle. So a look comes as soon as the workload stirs.
type rester struct {
	look  func() rest
	begin chan rest
}

// newRester takes a function that looks, and returns the next rest.
func newRester(look func() rest) *rester {
	r := &rester{look: look, begin: make(chan rest, 1)}
	go r.run()
	return r
}

// start has look called until it returns no rest.
func (r *rester) start(first rest) {
	select {
	case r.begin <- first:
	default:
	}
}

// close does not wait for a sleep that is under way, which ends in one more look.
func (r *rester) close() { close(r.begin) }

func (r *rester) run() {
	for next := range r.begin {
		// Never undone: the thread ends with the goroutine, and its slack with it.
		runtime.LockOSThread()
		for ; next != (rest{}); next = r.look() {
			slack.Set(next.most - next.least)
			// Each clock has a queue in the order of the latest expiry, of which the kernel looks
			// only at the head. On the usual clock, the tick itself would always be in front.
			least := unix.NsecToTimespec(next.least.Nanoseconds())
			_ = unix.ClockNanosleep(unix.CLOCK_BOOTTIME, 0, &least, nil)
		}
	}
}
