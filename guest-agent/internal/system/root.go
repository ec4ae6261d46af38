package system

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/vmimage"
)

const (
	newRoot = "/root-disk"
	// ext4ResizeFS is EXT4_IOC_RESIZE_FS, which takes the new number of blocks.
	ext4ResizeFS = 0x40086610
)

// MountRoot mounts the root disk, grows its file system to fill it, makes it the root, and
// returns the image's configuration.
func MountRoot() (vmimage.Config, error) {
	device, err := findDevice("block", "serial", guestapi.RootDiskSerial)
	if err != nil {
		return vmimage.Config{}, err
	}
	if err := os.Mkdir(newRoot, 0o755); err != nil {
		return vmimage.Config{}, err
	}
	// Space that the disk has not had before reads as zeros, so inode tables need no clearing.
	if err := unix.Mount(device, newRoot, "ext4", unix.MS_RELATIME, "noinit_itable"); err != nil {
		return vmimage.Config{}, fmt.Errorf("the root disk holds no usable ext4 file system (%w): make the image with vm-builder", err)
	}
	if err := grow(device, newRoot); err != nil {
		// The data is all there, and its owner needs the VM to get at it.
		log.Printf("the root file system keeps its size: %v", err)
	}
	if err := switchRoot(); err != nil {
		return vmimage.Config{}, fmt.Errorf("switch to the root disk: %w", err)
	}
	return readImageConfig()
}

func grow(device, mountPoint string) error {
	disk, err := os.Open(device)
	if err != nil {
		return err
	}
	defer disk.Close()
	size, err := disk.Seek(0, io.SeekEnd)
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
	blocks := uint64(size / stat.Bsize)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), ext4ResizeFS, uintptr(unsafe.Pointer(&blocks))); errno != 0 {
		return errno
	}
	return nil
}

// switchRoot moves the disk over the initramfs. A plain chroot would not do: the kernel
// denies user namespaces to a process in one.
func switchRoot() error {
	for _, dir := range []string{"/dev", "/proc", "/sys"} {
		if err := os.MkdirAll(newRoot+dir, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(dir, newRoot+dir, "", unix.MS_MOVE, ""); err != nil {
			return fmt.Errorf("move %s: %w", dir, err)
		}
	}
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return os.Chdir("/")
}

func readImageConfig() (vmimage.Config, error) {
	f, err := os.Open(vmimage.ConfigPath)
	if errors.Is(err, fs.ErrNotExist) {
		return vmimage.Config{}, fmt.Errorf("the root disk has no %s: build it from its container image with Bellows's vm-builder", vmimage.ConfigPath)
	} else if err != nil {
		return vmimage.Config{}, err
	}
	defer f.Close()
	return vmimage.ReadConfig(f)
}
