package sockets

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sockDiag uses sock_diag(7), which needs CONFIG_INET_DIAG_DESTROY. It is fast, and also finds the sockets that no
// process holds.
type sockDiag struct{}

// diagID is the kernel's struct inet_diag_sockid.
type diagID struct {
	localPort, remotePort [2]byte
	local, remote         [16]byte
	// Rest is the interface and the cookie, which are passed back unchanged.
	Rest [3]uint32
}

// diagRequest is a netlink message with the kernel's struct inet_diag_req_v2.
type diagRequest struct {
	header                 unix.NlMsghdr
	family, protocol, _, _ uint8
	states                 uint32
	id                     diagID
}

// diagReply is the start of the kernel's struct inet_diag_msg.
type diagReply struct {
	family, state, _, _ uint8
	id                  diagID
}

func (r diagReply) socket() socket {
	end := func(address [16]byte, port [2]byte) netip.AddrPort {
		ip := netip.AddrFrom16(address).Unmap()
		if r.family == unix.AF_INET {
			ip = netip.AddrFrom4([4]byte(address[:]))
		}
		return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port[:]))
	}
	return socket{end(r.id.local, r.id.localPort), end(r.id.remote, r.id.remotePort), r.state}
}

func (sockDiag) closeIf(unwanted func(socket) bool) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// The kernel makes no message of a dump larger than this, or than the largest buffer that it has been offered.
	conn := diagConn{fd, make([]byte, 8<<10)}
	const states = (1<<12 - 1) &^ (1<<stateTimeWait | 1<<stateClose)
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		request := diagRequest{family: family, protocol: unix.IPPROTO_TCP, states: states}
		all, err := conn.call(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, request)
		if err != nil {
			return err
		}
		for _, found := range all {
			if !unwanted(found.socket()) {
				continue
			}
			request.id = found.id
			// ENOENT: it has closed by itself.
			if _, err := conn.call(unix.SOCK_DESTROY, unix.NLM_F_ACK, request); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
	}
	return nil
}

type diagConn struct {
	fd  int
	buf []byte
}

func (c diagConn) call(kind, flags uint16, request diagRequest) (replies []diagReply, err error) {
	const size = unsafe.Sizeof(request)
	request.header = unix.NlMsghdr{Len: uint32(size), Type: kind, Flags: unix.NLM_F_REQUEST | flags}
	if _, err := unix.Write(c.fd, (*[size]byte)(unsafe.Pointer(&request))[:]); err != nil {
		return nil, err
	}
	for {
		n, err := unix.Read(c.fd, c.buf)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(c.buf[:n])
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			if m.Header.Type != unix.NLMSG_DONE && m.Header.Type != unix.NLMSG_ERROR {
				replies = append(replies, *(*diagReply)(unsafe.Pointer(&m.Data[0])))
			} else if code := int32(binary.NativeEndian.Uint32(m.Data)); code < 0 {
				return nil, unix.Errno(-code)
			} else {
				return replies, nil
			}
		}
	}
}
