package network

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/nftables"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Activity detects traffic on the guest's declared ports. It costs the runner nothing between polls, as the kernel
// queues the headers of a few frames and drops the rest.
type Activity struct {
	*Network
	sockets []int
}

// activityFilter passes the headers of UDP, and of TCP that has data or opens a connection. The keepalives of idle
// connections therefore cannot fill the queue.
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
		guest := a.taps[i].guest
		for range maxFrames {
			n, err := unix.Read(socket, buf)
			if err != nil {
				break
			}
			if s, ok := parseSegment(buf[min(n, virtioHeaderSize):n]); ok {
				active, clientSent = active || s.fromGuest(guest, a.ports), clientSent || s.fromClient(guest, a.ports)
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

const (
	// requestTimeout is for protocols in which the client sends last, and for clients that have vanished.
	requestTimeout = time.Hour
	// answerGap is how long after the guest's last data its reply counts as still being sent.
	answerGap = 500 * time.Millisecond
	// halfCloseTimeout is how long a client may go on sending after the guest has closed its half.
	halfCloseTimeout = 30 * time.Second
	// maxRequests bounds the kernel's memory, and maxExported the size of a message.
	maxRequests, maxExported = 1 << 16, 2048
)

// Request is a TCP connection to a declared port on which the guest owes a reply, or has just sent data. Its client is
// waiting, and would send nothing that wakes a suspended guest.
type Request struct {
	netdev.Connection
	// Left is how much longer it counts as in flight, if no more is sent.
	Left units.Millis `json:"leftMs"`
}

func (r Request) String() string {
	return fmt.Sprintf("the client %s waits for an answer from port %d", r.Client, r.Port)
}

// requestTracker has nftables track every connection on the taps, from before the guest runs. No packet is missed, and
// the runner does no work until it asks.
type requestTracker struct {
	// byTap has a set for each tap, unless no TCP port is declared.
	byTap map[string]netdev.Connections
	// conn is kept open, since closing it after a change takes many milliseconds, which would add to a migration's
	// downtime.
	conn *nftables.Conn
	// err is why requests cannot be tracked. The VM then still runs, but cannot be suspended.
	err error
}

func trackRequests(taps []tap, declared []runnerapi.Port) requestTracker {
	var ports []uint16
	for _, p := range declared {
		if !p.UDP {
			ports = append(ports, p.Number)
		}
	}
	r := requestTracker{byTap: map[string]netdev.Connections{}}
	if ports == nil {
		return r
	}
	r.conn, r.err = nftables.New(nftables.AsLasting())
	for _, t := range taps {
		if r.err == nil {
			r.byTap[t.name], r.err = installRequestRules(t, ports)
		}
	}
	return r
}

// installRequestRules returns a set of connections, in which the remaining timeout shows who is to send next.
func installRequestRules(t tap, ports []uint16) (netdev.Connections, error) {
	const atOnce, in, out = time.Millisecond, netdev.FromClient, netdev.ToClient
	newTable := netdev.NewTable
	if t.name == overlayTap {
		newTable = netdev.NewBridgeTable
	}
	table := newTable("bellows-requests")
	inFlight, closedByGuest := table.Connections(maxRequests), table.Connections(maxRequests)
	declared, hasData, done := table.Ports(ports), table.HasTCPData(), netdev.Accept()

	// A client's FIN changes nothing: one that has closed only its own half still waits.
	fromClient := table.Branch("from-client")
	fromClient(netdev.SourceIP.Is(gatewayAddress.Addr().AsSlice()), netdev.TTL.Is([]byte{ProbeTTL}), done)
	fromClient(netdev.HasTCPFlag(flagRST), inFlight.Update(in, atOnce), done)
	fromClient(netdev.HasTCPFlag(flagSYN), closedByGuest.Have(in), closedByGuest.Delete(in))
	fromClient(netdev.HasTCPFlag(flagSYN), inFlight.Add(in, answerGap))
	fromClient(hasData, closedByGuest.Have(in), done)
	fromClient(hasData, inFlight.Update(in, requestTimeout), done)
	fromClient(netdev.TCPWindow.Is([]byte{0, 0}), closedByGuest.Have(in), done)
	fromClient(netdev.TCPWindow.Is([]byte{0, 0}), inFlight.Update(in, requestTimeout))

	// Traffic to the runner's own address may be the reply to a probe, so it starts no request.
	fromGuest := table.Branch("from-guest")
	fromGuest(netdev.HasTCPFlag(flagFIN), closedByGuest.Update(out, halfCloseTimeout))
	fromGuest(netdev.HasTCPFlag(flagFIN|flagRST), inFlight.Update(out, atOnce), done)
	fromGuest(hasData, inFlight.Have(out), inFlight.Update(out, answerGap), done)
	fromGuest(hasData, netdev.DestinationIP.IsNot(gatewayAddress.Addr().AsSlice()), inFlight.Update(out, answerGap))

	arriving, leaving := table.Wire()
	arriving(netdev.InputIs(t.name), netdev.IsTCP(), declared.Have(out), netdev.GoTo("from-guest"))
	leaving(netdev.OutputIs(t.name), netdev.IsTCP(), netdev.DestinationIs(t.guest), declared.Have(in),
		netdev.GoTo("from-client"))
	return inFlight, table.Commit()
}

func (r requestTracker) on(tapNames ...string) (all []Request, err error) {
	if r.err != nil {
		return nil, fmt.Errorf("cannot tell whether a client is waiting: %w", r.err)
	}
	for _, name := range tapNames {
		set, followed := r.byTap[name]
		if !followed {
			continue
		}
		left, err := set.List(r.conn)
		if err != nil {
			return nil, err
		}
		for c, d := range left {
			// A closed connection stays in the set until the kernel's next tick.
			if d > 10*time.Millisecond {
				all = append(all, Request{c, units.ToMillis(d)})
			}
		}
	}
	return all, nil
}

// Requests returns the requests in flight.
func (n *Network) Requests() ([]Request, error) {
	return n.requests.on(slices.Collect(maps.Keys(n.requests.byTap))...)
}

// ExportRequests returns the known requests on the overlay, which survive a migration.
func (n *Network) ExportRequests() []Request {
	all, _ := n.requests.on(overlayTap)
	return all[:min(len(all), maxExported)]
}

// ImportRequests takes another runner's ExportRequests. Call it before the guest runs.
func (n *Network) ImportRequests(requests []Request) error {
	set, followed := n.requests.byTap[overlayTap]
	if !followed || len(requests) == 0 {
		return nil
	}
	timeouts := map[netdev.Connection]time.Duration{}
	for _, r := range requests {
		// To the kernel, zero means no timeout.
		timeouts[r.Connection] = min(max(r.Left.Duration(), time.Millisecond), requestTimeout)
	}
	return set.Insert(n.requests.conn, timeouts)
}
