package network

import (
	"fmt"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Activity tells whether the guest's declared ports are in use. It costs the runner nothing
// between two questions: the kernel queues the headers of a few frames, and drops the rest.
type Activity struct {
	*Network
	sockets []int
}

// activityFilter passes the headers of UDP, and of TCP that has data or opens a connection. So any number
// of idle connections, with their keepalives, cannot fill the queue.
var activityFilter = []bpf.Instruction{
	bpf.LoadAbsolute{Off: 12, Size: 2},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.ETH_P_IP, SkipFalse: 14},
	bpf.LoadAbsolute{Off: ethernetSize + 9, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.IPPROTO_UDP, SkipTrue: 11},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.IPPROTO_TCP, SkipFalse: 11},
	bpf.LoadMemShift{Off: ethernetSize},
	bpf.LoadIndirect{Off: ethernetSize + 13, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: flagSYN, SkipTrue: 7},
	// There is data unless the length of both headers is that of the packet.
	bpf.LoadIndirect{Off: ethernetSize + 12, Size: 1},
	bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 4},
	bpf.ALUOpConstant{Op: bpf.ALUOpShiftLeft, Val: 2},
	bpf.ALUOpX{Op: bpf.ALUOpAdd},
	bpf.TAX{},
	bpf.LoadAbsolute{Off: ethernetSize + 2, Size: 2},
	bpf.JumpIfX{Cond: bpf.JumpEqual, SkipTrue: 1},
	bpf.RetConstant{Val: headersSize},
	bpf.RetConstant{Val: 0},
}

// headersSize holds the longest that IP and TCP can have.
const headersSize = ethernetSize + 60 + 60

// WatchActivity starts to look for activity.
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

// Poll reports whether there has been any since the last call, and whether a client has sent some.
// So much other traffic that some was not looked at counts as activity too.
func (a *Activity) Poll() (active, called bool) {
	const mostFrames = 1024
	buf := make([]byte, virtioHeaderSize+headersSize)
	for i, socket := range a.sockets {
		guest := a.taps[i].guest
		for range mostFrames {
			n, err := unix.Read(socket, buf)
			if err != nil {
				break
			}
			if s, ok := parseSegment(buf[min(n, virtioHeaderSize):n]); ok {
				active, called = active || s.fromGuest(guest, a.ports), called || s.fromClient(guest, a.ports)
			}
		}
		stats, err := unix.GetsockoptTpacketStats(socket, unix.SOL_PACKET, unix.PACKET_STATISTICS)
		active = active || err != nil || stats.Drops > 0
	}
	return active || called, called
}

// Close stops looking, without waiting for the kernel. It does nothing to a nil Activity.
func (a *Activity) Close() {
	if a != nil {
		for _, socket := range a.sockets {
			go unix.Close(socket)
		}
	}
}
