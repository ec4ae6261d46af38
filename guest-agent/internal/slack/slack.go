// Package slack sets the timer slack of the agent's threads: how much later than asked the
// kernel may wake them. On an emulated CPU, waking a thread costs more than most of what the
// agent then does.
package slack

import (
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// usual is the kernel's default.
	usual = 50 * time.Microsecond
	// monitor is under the 10 ms after which Go preempts a goroutine.
	monitor = 5 * time.Millisecond
)

// CalmRuntime slows Go's monitor thread, which otherwise wakes every 20 µs while a goroutine
// runs or is in a system call. Threads that the monitor starts inherit its slack, so whatever
// must not have that calls Usual. It needs /proc, and without effect all is only slower.
func CalmRuntime() {
	dir, err := os.Open("/proc/self/task")
	if err != nil {
		return
	}
	defer dir.Close()
	// Threads are listed from the oldest, and the monitor is the first that the runtime starts.
	if threads, _ := dir.Readdirnames(2); len(threads) == 2 {
		_ = os.WriteFile("/proc/"+threads[1]+"/timerslack_ns", []byte(strconv.FormatInt(monitor.Nanoseconds(), 10)), 0)
	}
}

// Usual gives the calling goroutine, and the processes that it starts, the kernel's default
// until it calls done.
func Usual() (done func()) {
	runtime.LockOSThread()
	Set(usual)
	return runtime.UnlockOSThread
}

// Set changes the slack of the thread that the calling goroutine is locked to.
func Set(slack time.Duration) {
	// It cannot fail. Zero would mean the slack that the thread inherited.
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(max(slack, 1)), 0)
}
