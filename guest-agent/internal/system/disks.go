package system

import (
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
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), ext4ResizeFS, uintptr(unsafe.Pointer(&blocks))); errno != 0 {
		return errno
	}
	return nil
}
