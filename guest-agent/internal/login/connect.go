package login

import (
	"context"
	"io"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/internal/splice"
)

// connect fails if the connection is reset, and resets it if it is hung up.
func connect(address string) error {
	// A hang-up also ends the input, and Go's own handler would leave time to pass that on as a clean end.
	var defaultAction [4]uint64
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGHUP), uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
	if errno != 0 {
		return errno
	}
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	_, err = os.Stdout.WriteString(guestcmd.Connected)
	if err != nil {
		return err
	}
	return splice.Relay(context.Background(), conn, stdio{os.Stdin, os.Stdout})
}

type stdio struct {
	io.Reader
	io.WriteCloser
}
