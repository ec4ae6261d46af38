package sockets

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// procFS works with any kernel. It takes each socket from a process that holds it, and disconnects it.
type procFS struct{}

func (procFS) closeIf(unwanted func(socket) bool) error {
	// The keys are the targets of the links in /proc/PID/fd.
	doomed := map[string]bool{}
	for _, file := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, err := os.ReadFile(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for line := range strings.Lines(string(text)) {
			if s, inode, ok := parseSocket(line); ok && unwanted(s) {
				doomed["socket:["+inode+"]"] = true
			}
		}
	}
	if len(doomed) == 0 {
		return nil
	}
	links, err := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); doomed[target] && err == nil {
			err = disconnect(link)
		}
	}
	return err
}

// parseSocket parses a line of /proc/net/tcp or tcp6.
func parseSocket(line string) (s socket, inode string, ok bool) {
	fields := strings.Fields(line)
	if len(fields) < 10 {
		return s, "", false
	}
	state, err := strconv.ParseUint(fields[3], 16, 8)
	return socket{parseEnd(fields[1]), parseEnd(fields[2]), uint8(state)}, fields[9], err == nil
}

// parseEnd parses an address, whose 32-bit words are in the CPU's byte order, and a port.
func parseEnd(text string) netip.AddrPort {
	addressText, portText, _ := strings.Cut(text, ":")
	words, _ := hex.DecodeString(addressText)
	var raw []byte
	for word := range slices.Chunk(words[:len(words)&^3], 4) {
		raw = binary.NativeEndian.AppendUint32(raw, binary.BigEndian.Uint32(word))
	}
	address, _ := netip.AddrFromSlice(raw)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}

// disconnect takes the path of a descriptor in /proc.
func disconnect(link string) error {
	var pid, number int
	if _, err := fmt.Sscanf(link, "/proc/%d/fd/%d", &pid, &number); err != nil {
		return err
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(process)
	fd, err := unix.PidfdGetfd(process, number, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_getfd", err)
	}
	defer unix.Close(fd)
	nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
	if errno != 0 {
		return os.NewSyscallError("connect", errno)
	}
	return nil
}
