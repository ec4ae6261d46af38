// Package swap turns the guest's swap disk on, at any size up to its own.
package swap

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
	page = 4 * units.KiB
	// least is the smallest swap area that mkswap makes.
	least = 10 * page
)

// Resize makes the first size bytes of a disk the swap space. Zero leaves none. What is in
// swap must fit in memory meanwhile.
func Resize(device string, size units.Bytes) error {
	capacity, err := system.DiskSize(device)
	if err != nil {
		return err
	}
	if size != 0 && (size < least || size > capacity) {
		return fmt.Errorf("swap may be 0, or from %s to the size of its disk, %s", least, capacity)
	}
	// EINVAL means that it was off.
	if err := call(unix.SYS_SWAPOFF, device); err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("turn swap off: %w", err)
	}
	if size == 0 {
		return nil
	}
	f, err := os.OpenFile(device, os.O_WRONLY|os.O_SYNC, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(header(size))
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := call(unix.SYS_SWAPON, device); err != nil {
		return fmt.Errorf("turn swap on: %w", err)
	}
	return nil
}

// header is the kernel's union swap_header: a version and the last page, and a mark at the end.
func header(size units.Bytes) []byte {
	const version, info, mark = 1, 1024, "SWAPSPACE2"
	h := make([]byte, page)
	binary.NativeEndian.PutUint32(h[info:], version)
	binary.NativeEndian.PutUint32(h[info+4:], uint32(size/page-1))
	copy(h[len(h)-len(mark):], mark)
	return h
}

func call(number uintptr, device string) error {
	name, err := unix.BytePtrFromString(device)
	if err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(number, uintptr(unsafe.Pointer(name)), 0, 0); errno != 0 {
		return errno
	}
	return nil
}
