package probe

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// WatchInit is the argument, before Windows as JSON, that makes the probe watch the agent.
const WatchInit = "watch-init"

// Windows are spans of time, one after the other, that begin after Settle.
type Windows struct {
	Settle, Length time.Duration
	Count          int
}

// Watch returns the share of a core that a process has used in each window.
func (w Windows) Watch(ctx context.Context, pid int) ([]float64, error) {
	return w.watch(ctx, func() (time.Duration, error) { return cpuTime(pid) })
}

// WatchAgent is Watch, in a guest, for its agent. That is outside the workload's PID namespace, and alone in
// its cgroup.
func (w Windows) WatchAgent(ctx context.Context) ([]float64, error) {
	return w.watch(ctx, func() (time.Duration, error) {
		stat, err := os.ReadFile("/sys/fs/cgroup/agent/cpu.stat")
		if err != nil {
			return 0, err
		}
		var micros time.Duration
		_, err = fmt.Sscanf(string(stat), "usage_usec %d", &micros)
		return micros * time.Microsecond, err
	})
}

func (w Windows) watch(ctx context.Context, clock func() (time.Duration, error)) (shares []float64, err error) {
	var (
		began  time.Time
		before time.Duration
	)
	for wait := w.Settle; len(shares) < w.Count; wait = w.Length {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(wait):
		}
		used, err := clock()
		if err != nil {
			return nil, fmt.Errorf("read the CPU time: %w", err)
		}
		if !began.IsZero() {
			shares = append(shares, float64(used-before)/float64(time.Since(began)))
		}
		began, before = time.Now(), used
	}
	return shares, nil
}

// cpuTime reads the clock of clock_getcpuclockid(3). The ticks in /proc are too coarse.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var t unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &t)
	return time.Duration(t.Nano()), err
}

// ShowAgent is the argument that makes the probe print AgentStatus.
const ShowAgent = "show-agent"

// AgentStatus returns the agent's /proc/PID/status. It needs root, and leaves the calling goroutine
// with the guest's own /proc, which is beneath the workload's.
func AgentStatus() ([]byte, error) {
	runtime.LockOSThread()
	err := cmp.Or(unix.Unshare(unix.CLONE_NEWNS), unix.Unmount("/proc", unix.MNT_DETACH))
	if err != nil {
		return nil, fmt.Errorf("uncover the guest's /proc: %w", err)
	}
	return os.ReadFile("/proc/1/status")
}
