package postgres

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// connectionTime is the longest that a connection lasts.
const connectionTime = 5 * time.Second

// dial connects to a socket file as its owner, whom peer authentication lets in.
func (s server) dial() (net.Conn, error) {
	dial := func() (net.Conn, error) { return net.DialTimeout(s.network, s.address, connectionTime) }
	var file syscall.Stat_t
	self := os.Geteuid()
	if s.network != "unix" || syscall.Stat(s.address, &file) != nil || int(file.Uid) == self {
		return dial()
	}
	// The raw call changes this thread alone.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := setThreadUser(int(file.Uid)); err != nil {
		return nil, fmt.Errorf("become user %d: %w", file.Uid, err)
	}
	// The real user is unchanged, so the way back is open.
	defer func() { _ = setThreadUser(self) }()
	return dial()
}

func setThreadUser(uid int) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(uid), unchanged); errno != 0 {
		return errno
	}
	return nil
}
