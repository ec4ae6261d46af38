package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"

	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/proto/units"
)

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
	// sets has one for each address of each tap that has TCP ports.
	sets []requestSet
	// conn is kept open, since closing it after a change takes many milliseconds, which would add to a migration's
	// downtime.
	conn *nftables.Conn
	// err is why requests cannot be tracked. The VM then still runs, but cannot be suspended.
	err error
}

type requestSet struct {
	netdev.Connections
	tap string
}

func trackRequests(taps []tap) (r requestTracker) {
	for _, t := range taps {
		var ports []uint16
		for _, p := range t.ports {
			if !p.UDP {
				ports = append(ports, p.Number)
			}
		}
		for _, guest := range []netip.Addr{t.guest, t.guest6} {
			if r.err != nil || !guest.IsValid() || ports == nil && !t.anyPort {
				continue
			}
			set := requestSet{tap: t.name}
			set.Connections, r.err = installRequestRules(t, guest, ports)
			r.sets = append(r.sets, set)
		}
	}
	if r.sets != nil && r.err == nil {
		r.conn, r.err = nftables.New(nftables.AsLasting())
	}
	return r
}

// installRequestRules returns a set of connections, in which the remaining timeout shows who is to send next.
func installRequestRules(t tap, guest netip.Addr, ports []uint16) (netdev.Connections, error) {
	const atOnce, in, out = time.Millisecond, netdev.FromClient, netdev.ToClient
	newTable := netdev.NewTable
	if t.name == overlayTap {
		newTable = netdev.NewBridgeTable
	}
	name, version := "bellows-requests", netdev.VersionOf(guest)
	if guest.Is6() {
		name += "6"
	}
	table := newTable(name)
	inFlight, closedByGuest := table.Connections(version, maxRequests), table.Connections(version, maxRequests)
	declared, hasData, done := table.Ports(ports), table.HasTCPData(version), netdev.Accept()
	var notToRunner netdev.Exprs

	// A client's FIN changes nothing: one that has closed only its own half still waits.
	fromClient := table.Branch("from-client")
	if guest.Is4() {
		runner := gatewayAddress.Addr().AsSlice()
		fromClient(netdev.SourceIP.Is(runner), netdev.TTL.Is([]byte{ProbeTTL}), done)
		notToRunner = netdev.DestinationIP.IsNot(runner)
	}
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
	fromGuest(hasData, notToRunner, inFlight.Update(out, answerGap))

	arriving, leaving := table.Wire()
	follow := func(serverPort func(netdev.Direction) netdev.Exprs) {
		arriving(netdev.InputIs(t.name), netdev.IsTCP(version), serverPort(out), netdev.GoTo("from-guest"))
		leaving(netdev.OutputIs(t.name), netdev.IsTCP(version), netdev.DestinationIs(guest), serverPort(in),
			netdev.GoTo("from-client"))
	}
	follow(declared.Have)
	if t.anyPort {
		follow(func(d netdev.Direction) netdev.Exprs { return netdev.ServerPortBelow(d, firstClientPort) })
	}
	return inFlight, table.Commit()
}

func (r requestTracker) on(tapNames ...string) (all []Request, err error) {
	if r.err != nil {
		return nil, fmt.Errorf("cannot tell whether a client is waiting: %w", r.err)
	}
	for _, set := range r.sets {
		if !slices.Contains(tapNames, set.tap) {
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
	return n.requests.on(natTap, overlayTap)
}

// ExportRequests returns the known requests on the overlay, which survive a migration.
func (n *Network) ExportRequests() []Request {
	all, _ := n.requests.on(overlayTap)
	return all[:min(len(all), maxExported)]
}

// ImportRequests takes another runner's ExportRequests. Call it before the guest runs.
func (n *Network) ImportRequests(requests []Request) (err error) {
	if len(requests) == 0 || n.requests.err != nil {
		return nil
	}
	timeouts := map[netdev.Connection]time.Duration{}
	for _, r := range requests {
		// To the kernel, zero means no timeout.
		timeouts[r.Connection] = min(max(r.Left.Duration(), time.Millisecond), requestTimeout)
	}
	for _, set := range n.requests.sets {
		if set.tap == overlayTap {
			err = errors.Join(err, set.Insert(n.requests.conn, timeouts))
		}
	}
	return err
}
