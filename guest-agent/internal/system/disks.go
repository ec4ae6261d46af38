package system

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/units"
)

// ext4ResizeFS is EXT4_IOC_RESIZE_FS, which takes the new number of blocks.
const ext4ResizeFS = 0x40086610

// FindDisk waits for the disk with a serial number, and returns its device.
func FindDisk(serial string) (string, error) { return findDevice("block", "serial", serial) }

// DiskSize returns the size of a device.
func DiskSize(device string) (units.Bytes, error) {
	disk, err := os.Open(device)
	if err != nil {
		return 0, err
	}
	defer disk.Close()
	size, err := disk.Seek(0, io.SeekEnd)
	return units.Bytes(size), err
}

// Grow resizes a mounted ext4 file system to fill its device.
func Grow(device, mountPoint string) error {
	size, err := DiskSize(device)
	if err != nil {
		return err
	}
	dir, err := os.Open(mountPoint)
	if err != nil {
		return err
	}
	defer dir.Close()
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(dir.Fd()), &stat); err != nil {
		return err
	}
	blocks := uint64(int64(size) / stat.Bsize)
	switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), ext4ResizeFS, uintptr(unsafe.Pointer(&blocks))); errno {
	case 0:
		return nil
	case unix.EPERM:
		return errors.New("the file system has recorded an error, such as a failed write, " +
			"and grows only after e2fsck has been run on it")
	default:
		return errno
	}
}

// CheckDisks fails if ext4 has aborted one of the file systems at those paths, as it does when it cannot write its
// journal. Only a remount recovers from that.
func CheckDisks(paths ...string) error {
	for _, path := range paths {
		dir, err := os.Open(path)
		if err == nil {
			err = errors.Join(dir.Sync(), dir.Close())
		}
		if errors.Is(err, unix.EIO) || errors.Is(err, unix.EROFS) {
			return fmt.Errorf("the file system at %s has failed, as it does when the storage below it is full", path)
		}
	}
	return nil
}

const unmountTimeout = 10 * time.Second

// Quiesce kills every other process, and leaves the root disk and the disks at those paths flushed, with no journal to
// replay.
func Quiesce(paths []string) (failed error) {
	_ = unix.Kill(-1, unix.SIGKILL)
	unix.Sync()
	for _, path := range paths {
		// Unlike unmounting, this works whatever else is mounted inside.
		failed = errors.Join(failed,
			retryBusy(path, func() error { return unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_RDONLY, "") }))
	}
	// Unmounting the caller's root remounts it read-only.
	return errors.Join(failed, retryBusy("/", func() error { return unix.Unmount("/", 0) }))
}

// retryBusy retries release until the killed processes have closed their files.
func retryBusy(path string, release func() error) error {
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
