package system

import (
	"errors"
	"fmt"
	"io"
	"os"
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

// Grow has a mounted ext4 fill its device.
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

// CheckDisks fails if ext4 has given up one of the file systems at those paths, as it does when its
// journal cannot be written. It stays so until it is mounted again.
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
