package network

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/proto/units"
)

// step is a segment of one connection.
type step struct {
	fromGuest, windowFull bool
	flags                 byte
	data                  string
}

// play sends the steps through the kernel, which has dealt with each by the time that it is written.
func play(t *testing.T, tap tap, client netip.AddrPort, port uint16, steps []step) {
	uplink, toGuest := "eth0", link(t, "eth0").Attrs().HardwareAddr
	if tap.name == overlayTap {
		uplink, toGuest = "net1", netdev.MAC(tap.guest)
	}
	far, err := packetSocket("far-"+uplink, 0, nil)
	must(t, err)
	defer func() { go unix.Close(far) }()
	guest, header := tap.guest, ipSize
	if client.Addr().Is6() {
		guest, header = tap.guest6, ip6Size
	}
	for _, s := range steps {
		fd, from, to, macs := far, client, netip.AddrPortFrom(guest, port), slices.Concat(toGuest,
			netdev.MAC(client.Addr())[:6])
		if s.fromGuest {
			fd, from, to, macs = tap.fd, to, from, slices.Concat(netdev.MAC(gatewayAddress.Addr()), netdev.MAC(tap.guest))
		}
		frame := ethernet(from.String(), to.String(), s.flags, s.data)
		copy(frame, macs)
		if s.windowFull {
			bigEndian.PutUint16(frame[ethernetSize+header+14:], 0)
		}
		if ip := frame[ethernetSize:][:ipSize]; guest.Is4() {
			bigEndian.PutUint16(ip[10:], internetChecksum(ip))
		}
		_, err = unix.Write(fd, append(make([]byte, virtioHeaderSize), frame...))
		must(t, err)
	}
}

func waits(t *testing.T, n *Network, client netip.AddrPort) bool {
	all, err := n.Requests()
	must(t, err)
	return slices.ContainsFunc(all, func(r Request) bool {
		return r.Client == client && r.Left.Duration() > requestTimeout/2
	})
}

func TestWhoWaitsForTheGuest(t *testing.T) {
	var (
		opening          = step{flags: flagSYN}
		question, answer = step{flags: flagACK, data: "?"}, step{fromGuest: true, flags: flagACK, data: "!"}
		full             = step{flags: flagACK, windowFull: true}
		clientCloses     = step{flags: flagACK | flagFIN}
		guestCloses      = step{fromGuest: true, flags: flagACK | flagFIN}
	)
	inOwnNamespace(t, func(n *Network) {
		clientPort := uint16(4000)
		for name, c := range map[string]struct {
			steps []step
			waits bool
		}{
			"a question":                          {[]step{answer, question}, true},
			"an answered one":                     {[]step{question, answer}, false},
			"one merely acknowledged":             {[]step{question, {fromGuest: true, flags: flagACK}}, true},
			"an answer that is acknowledged":      {[]step{question, answer, {flags: flagACK}}, false},
			"one at the end of a burst":           {append(slices.Repeat([]step{question, answer}, 2000), question), true},
			"a client that has closed its half":   {[]step{question, clientCloses}, true},
			"a client that has reset it":          {[]step{question, {flags: flagRST}}, false},
			"a server that has reset it":          {[]step{question, {fromGuest: true, flags: flagRST}}, false},
			"a server that has closed it":         {[]step{question, guestCloses}, false},
			"a last word to that server":          {[]step{guestCloses, question, clientCloses}, false},
			"a new connection from the same port": {[]step{guestCloses, clientCloses, opening, question}, true},
			"an answer half read":                 {[]step{question, answer, full}, true},
			"one read in the end":                 {[]step{question, answer, full, answer}, false},
			"a silent connection":                 {[]step{opening}, false},
			"a handshake that is sent once more": {[]step{opening, question, opening,
				{fromGuest: true, flags: flagSYN | flagACK}}, true},
			"a datagram, which its client repeats": {[]step{{data: "?"}}, false},
		} {
			for i, from := range []string{"10.0.0.1", "10.0.0.1", "fd00::1"} {
				clientPort++
				tap, client := n.taps[min(i, 1)], netip.AddrPortFrom(netip.MustParseAddr(from), clientPort)
				play(t, tap, client, 80, c.steps)
				if got := waits(t, n, client); got != c.waits {
					t.Errorf("%s, from %s on %s: someone waits: %v", name, from, tap.name, got)
				}
			}
		}

		stranger := netip.MustParseAddrPort("10.0.0.1:5000")
		play(t, n.taps[1], stranger, 81, []step{question})
		if waits(t, n, stranger) {
			t.Error("a port that is not declared counts")
		}
	})
}

func TestARequestThatHasMigratedWaitsUntilItIsAnswered(t *testing.T) {
	inOwnNamespace(t, func(n *Network) {
		client := netip.MustParseAddrPort("10.1.0.1:4000")
		moved := Request{netdev.Connection{Client: client, Port: 80}, units.ToMillis(requestTimeout)}
		must(t, n.ImportRequests([]Request{moved}))
		if got := n.ExportRequests(); fmt.Sprint(got) != fmt.Sprint([]Request{moved}) || !waits(t, n, client) {
			t.Errorf("in flight: %v", got)
		}
		play(t, n.taps[1], client, 80, []step{{fromGuest: true, flags: flagACK, data: "!"}})
		if waits(t, n, client) {
			t.Error("it waits after its answer")
		}
	})
}
