package network

import (
	"encoding/binary"
	"net"
	"os"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const virtioHeaderSize = 10

// packetSocket sees the frames of a protocol that pass one of the guest's taps and a filter, and
// can send it more. Each has a virtio header, since its checksum may be left for the guest to skip.
func packetSocket(tapName string, protocol uint16, filter []bpf.Instruction) (int, error) {
	tap, err := net.InterfaceByName(tapName)
	if err != nil {
		return 0, err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	err = unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1)
	if err == nil && filter != nil {
		err = attach(fd, filter)
	}
	if err == nil {
		networkOrder := binary.NativeEndian.Uint16(bigEndian.AppendUint16(nil, protocol))
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: networkOrder, Ifindex: tap.Index})
	}
	if err != nil {
		unix.Close(fd)
		return 0, err
	}
	return fd, nil
}

func attach(fd int, filter []bpf.Instruction) error {
	assembled, err := bpf.Assemble(filter)
	if err != nil {
		return err
	}
	var program []unix.SockFilter
	for _, i := range assembled {
		program = append(program, unix.SockFilter{Code: i.Op, Jt: i.Jt, Jf: i.Jf, K: i.K})
	}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
		&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

// send gives the guest frames, as far as it can.
func send(socket *os.File, frames [][]byte) {
	_ = socket.SetWriteDeadline(time.Now().Add(time.Second))
	for _, frame := range frames {
		_, _ = socket.Write(frame)
	}
}
