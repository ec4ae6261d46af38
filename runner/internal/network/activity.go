package network

import (
	"fmt"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Activity detects traffic on the guest's declared ports. It costs the runner nothing between polls, as the kernel
// queues the headers of a few frames and drops the rest.
type Activity struct {
	*Network
	sockets []int
}

// activityFilter passes the headers of UDP, and of TCP that has data or opens a connection. The keepalives of idle
// connections therefore cannot fill the queue.
var activityFilter = slices.Concat(
	[]bpf.Instruction{
		bpf.LoadAbsolute{Off: 12, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.ETH_P_IPV6, SkipFalse: 3 + transportFilterSize},
		bpf.LoadConstant{Dst: bpf.RegX, Val: ip6Size},
		bpf.LoadAbsolute{Off: ethernetSize + 4, Size: 2},
		bpf.ALUOpX{Op: bpf.ALUOpAdd},
	},
	transportFilter(6),
	[]bpf.Instruction{
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.ETH_P_IP, SkipFalse: 1 + transportFilterSize},
		bpf.LoadMemShift{Off: ethernetSize},
		bpf.LoadAbsolute{Off: ethernetSize + 2, Size: 2},
	},
	transportFilter(9))

const transportFilterSize = 15

// transportFilter starts with the IP packet's length in A, and its header's in X. It ends with a rejection.
func transportFilter(protocolOffset uint32) []bpf.Instruction {
	return (&[transportFilterSize]bpf.Instruction{
		bpf.StoreScratch{Src: bpf.RegA},
		bpf.LoadAbsolute{Off: ethernetSize + protocolOffset, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.IPPROTO_UDP, SkipTrue: 10},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.IPPROTO_TCP, SkipFalse: 10},
		bpf.LoadIndirect{Off: ethernetSize + 13, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: flagSYN, SkipTrue: 7},
		// There is data unless the length of both headers is that of the packet.
		bpf.LoadIndirect{Off: ethernetSize + 12, Size: 1},
		bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 4},
		bpf.ALUOpConstant{Op: bpf.ALUOpShiftLeft, Val: 2},
		bpf.ALUOpX{Op: bpf.ALUOpAdd},
		bpf.TAX{},
		bpf.LoadScratch{Dst: bpf.RegA},
		bpf.JumpIfX{Cond: bpf.JumpEqual, SkipTrue: 1},
		bpf.RetConstant{Val: headersSize},
		bpf.RetConstant{Val: 0},
	})[:]
}

const headersSize = ethernetSize + 60 + 60

// WatchActivity starts capturing.
func (n *Network) WatchActivity() (*Activity, error) {
	a := &Activity{Network: n}
	for _, t := range n.taps {
		socket, err := packetSocket(t.name, unix.ETH_P_ALL, activityFilter)
		if err != nil {
			a.Close()
			return nil, fmt.Errorf("listen on %s: %w", t.name, err)
		}
		a.sockets = append(a.sockets, socket)
	}
	return a, nil
}

// Poll reports whether there was activity since the last call, and whether a client sent any. A queue that overflowed
// also counts as activity.
func (a *Activity) Poll() (active, clientSent bool) {
	const maxFrames = 1024
	buf := make([]byte, virtioHeaderSize+headersSize)
	for i, socket := range a.sockets {
		guest := a.taps[i].server
		for range maxFrames {
			n, err := unix.Read(socket, buf)
			if err != nil {
				break
			}
			if s, ok := parseSegment(buf[min(n, virtioHeaderSize):n]); ok {
				active, clientSent = active || s.fromGuest(guest), clientSent || s.fromClient(guest)
			}
		}
		stats, err := unix.GetsockoptTpacketStats(socket, unix.SOL_PACKET, unix.PACKET_STATISTICS)
		active = active || err != nil || stats.Drops > 0
	}
	return active || clientSent, clientSent
}

// Close stops capturing, without waiting for the kernel. It does nothing to a nil Activity.
func (a *Activity) Close() {
	if a != nil {
		for _, socket := range a.sockets {
			go unix.Close(socket)
		}
	}
}
