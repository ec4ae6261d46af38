package mounts

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	swapPageSize = 4 * units.KiB
	// minSwapSize is the smallest swap area that mkswap creates.
	minSwapSize = 10 * swapPageSize
)

// ResizeSwap uses the first size bytes of a disk as swap, or turns swap off for zero. The pages that are in swap must
// fit in memory in the meantime.
func ResizeSwap(device string, size units.Bytes) error {
	capacity, err := system.DiskSize(device)
	if err != nil {
		return err
	}
	if size != 0 && (size < minSwapSize || size > capacity) {
		return fmt.Errorf("swap may be 0, or from %s to the size of its disk, %s", minSwapSize, capacity)
	}
	// EINVAL means that it was off.
	if err := swapSyscall(unix.SYS_SWAPOFF, device); err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("turn swap off: %w", err)
	}
	if size == 0 {
		return nil
	}
	f, err := os.OpenFile(device, os.O_WRONLY|os.O_SYNC, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(swapHeader(size))
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := swapSyscall(unix.SYS_SWAPON, device); err != nil {
		return fmt.Errorf("turn swap on: %w", err)
	}
	return nil
}

// swapHeader builds the kernel's union swap_header: the version, the last page, and a signature at the end.
func swapHeader(size units.Bytes) []byte {
	const version, info, mark = 1, 1024, "SWAPSPACE2"
	h := make([]byte, swapPageSize)
	binary.NativeEndian.PutUint32(h[info:], version)
	binary.NativeEndian.PutUint32(h[info+4:], uint32(size/swapPageSize-1))
	copy(h[len(h)-len(mark):], mark)
	return h
}

func swapSyscall(number uintptr, device string) error {
	name, err := unix.BytePtrFromString(device)
	if err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(number, uintptr(unsafe.Pointer(name)), 0, 0); errno != 0 {
		return errno
	}
	return nil
}
