// Package sockets closes the TCP connections that a copy of a guest has inherited.
package sockets

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// The kernel's numbers for the states of a TCP socket.
const stateTimeWait, stateClose, stateListen = 6, 7, 10

type socket struct {
	local, remote netip.AddrPort
	state         uint8
}

// table is a way to list the TCP sockets and to close some.
type table interface {
	// closeIf shows each socket to the function, and aborts those for which it returns true.
	closeIf(func(socket) bool) error
}

// CloseExternal aborts every connection that is not within the guest, or that uses an address that the guest has
// lost. Their owners get an error. It returns the listeners on those addresses, which it leaves open.
func CloseExternal(lost []netip.Addr) (unreachable []netip.AddrPort, err error) {
	unreachable, err = closeExternal(sockDiag{}, lost)
	// The kernel lacks sock_diag, its part for TCP, or SOCK_DESTROY.
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) {
		unreachable, err = closeExternal(procFS{}, lost)
	}
	if err != nil {
		return nil, fmt.Errorf("close the connections of the original VM: %w", err)
	}
	return unreachable, nil
}

func closeExternal(t table, lost []netip.Addr) (unreachable []netip.AddrPort, err error) {
	err = t.closeIf(func(s socket) bool {
		if s.state == stateListen && slices.Contains(lost, s.local.Addr()) {
			unreachable = append(unreachable, s.local)
		}
		return s.isExternal(lost)
	})
	return unreachable, err
}

func (s socket) isExternal(lost []netip.Addr) bool {
	if s.state == stateListen || s.state == stateTimeWait || s.state == stateClose {
		return false
	}
	local, remote := s.local.Addr(), s.remote.Addr()
	return slices.Contains(lost, local) || local != remote && !local.IsLoopback() && !remote.IsLoopback()
}
