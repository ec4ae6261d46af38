// Package signals measures the guest's load for the runner's autoscaler. Sampling takes CPU
// from the workload, so it is frequent only while memory moves.
package signals

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// stallTrigger asks for an alarm when tasks have waited for memory for 5 ms in 500 ms. The
// kernel overwrites the last byte.
const stallTrigger = "some 5000 500000\x00"

// Source is the guest's statistics, and the kernel's alarms about them.
type Source struct {
	bootMemory units.Bytes
	files      *files
	waker      *waker
}

// Open needs the workload's cgroup.
func Open(bootMemory units.Bytes, steal *Steal) (*Source, error) {
	f, err := openFiles(steal)
	if err != nil {
		return nil, fmt.Errorf("%w: autoscaling needs a guest kernel with CONFIG_PSI", err)
	}
	var w *waker
	if _, err = unix.Write(f.memoryPressure.Descriptor(), []byte(stallTrigger)); err == nil {
		w, err = newWaker(f.memoryPressure.Descriptor(), f.memoryEvents.Descriptor())
	}
	if err != nil {
		f.close()
		return nil, fmt.Errorf("watch the workload's memory pressure: %w", err)
	}
	return &Source{bootMemory: bootMemory, files: f, waker: w}, nil
}

// Close releases the source.
func (s *Source) Close() {
	s.waker.close()
	s.files.close()
}

// Run sends Signals, the first at once, until ctx ends or a sample or send fails.
func (s *Source) Run(ctx context.Context, send func(guestapi.Signals) error) error {
	f := &follower{source: s, send: send, sinceBoot: bootClock()}
	f.rester = newRester(f.onStir)
	defer f.close()
	return s.waker.run(ctx, f.onWake)
}

// bootClock returns a clock that is read without a system call.
func bootClock() func() time.Duration {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime) // Every kernel has this clock.
	start := time.Now()
	return func() time.Duration { return time.Duration(uptime.Nano()) + time.Since(start) }
}
