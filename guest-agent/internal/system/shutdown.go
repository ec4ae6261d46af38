package system

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const unmountTimeout = 10 * time.Second

// Quiesce kills every other process, and leaves the root disk with nothing unwritten and
// no journal to replay.
func Quiesce() error {
	_ = unix.Kill(-1, unix.SIGKILL)
	unix.Sync()
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		// For the file system that is the caller's root, the kernel takes this to mean
		// "read-only". It is busy until the killed processes have closed their files.
		err := unix.Unmount("/", 0)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Since(start) > unmountTimeout {
			return fmt.Errorf("unmount the root disk: %w", err)
		}
	}
}
