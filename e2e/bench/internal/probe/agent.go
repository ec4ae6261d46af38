package probe

import (
	"cmp"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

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
