package system

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const unmountTimeout = 10 * time.Second

// Quiesce kills every other process, and leaves the root disk, and the disks at those paths,
// with nothing unwritten and no journal to replay.
func Quiesce(paths []string) (failed error) {
	_ = unix.Kill(-1, unix.SIGKILL)
	unix.Sync()
	for _, path := range paths {
		// Unlike unmounting, this works whatever else is mounted inside.
		failed = errors.Join(failed,
			whenIdle(path, func() error { return unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_RDONLY, "") }))
	}
	// For the file system that is the caller's root, the kernel takes this to mean "read-only".
	return errors.Join(failed, whenIdle("/", func() error { return unix.Unmount("/", 0) }))
}

// whenIdle outwaits a file system that is busy until the killed processes have closed their files.
func whenIdle(path string, release func() error) error {
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		err := release()
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Since(start) > unmountTimeout {
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
}
