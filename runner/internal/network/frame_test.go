package network

import (
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

var declared = []runnerapi.Port{{Number: 80}, {Number: 53, UDP: true}}

const client, guest80, flagPSH = "10.0.0.1:4000", "192.0.0.2:80", 0x08

const client6 = "[fd00::1]:4000"

var guest6 = netip.MustParsePrefix("fd01::2/64")

// ethernet has the sequence number 7, and acknowledges 9. A flags of zero makes it UDP.
func ethernet(from, to string, flags byte, payload string) []byte {
	a, b := netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)
	inner, protocol := append(bigEndian.AppendUint16(bigEndian.AppendUint16(nil, a.Port()), b.Port()), 0, 0, 0,
		7), byte(unix.IPPROTO_UDP)
	if flags != 0 {
		inner, protocol = append(append(inner, 0, 0, 0, 9, 8<<4, flags, 1, 0, 0, 0, 0, 0, 1, 1, 8, 10),
			"minetime"...), unix.IPPROTO_TCP
	}
	inner = append(inner, payload...)
	if a.Addr().Is6() {
		ip := []byte{0x60, 0, 0, 0, 0, byte(len(inner)), protocol, 64}
		return slices.Concat([]byte("to-macfr-mac\x86\xdd"), ip, a.Addr().AsSlice(), b.Addr().AsSlice(), inner)
	}
	ip := []byte{0x45, 0, 0, byte(ipSize + len(inner)), 0, 0, 0, 0, 64, protocol, 0, 0}
	return slices.Concat([]byte("to-macfr-mac\x08\x00"), ip, a.Addr().AsSlice(), b.Addr().AsSlice(), inner)
}

func windowFull() []byte {
	frame := ethernet(client, guest80, flagACK, "")
	bigEndian.PutUint16(frame[ethernetSize+ipSize+14:], 0)
	return frame
}

func TestWhatAFrameMeans(t *testing.T) {
	probe := ethernet("192.0.0.1:4000", guest80, flagSYN, "")
	probe[ethernetSize+8] = ProbeTTL
	filter, err := bpf.NewVM(activityFilter)
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		frame                           []byte
		calls, answers, replied, queued bool
	}{
		"a connection":            {frame: ethernet(client, guest80, flagSYN, ""), calls: true, queued: true},
		"data":                    {frame: ethernet(client, guest80, flagACK|flagPSH, "x"), calls: true, queued: true},
		"a datagram":              {frame: ethernet(client, "192.0.0.2:53", 0, ""), calls: true, queued: true},
		"a forwarded port":        {frame: ethernet("192.0.0.1:4000", guest80, flagSYN, ""), calls: true, queued: true},
		"the guest's data":        {frame: ethernet(guest80, client, flagACK, "x"), answers: true, queued: true},
		"a probe":                 {frame: probe, queued: true},
		"the answer to one":       {frame: ethernet(guest80, "192.0.0.1:4000", flagACK, "x"), queued: true},
		"another port":            {frame: ethernet(client, "192.0.0.2:81", flagSYN, ""), queued: true},
		"the other protocol":      {frame: ethernet(client, guest80, 0, "x"), queued: true},
		"another guest":           {frame: ethernet(client, "192.0.0.3:80", flagSYN, ""), queued: true},
		"a keepalive, and padded": {frame: append(ethernet(client, guest80, flagACK, ""), 0, 0, 0), replied: true},
		"a close":                 {frame: ethernet(client, guest80, flagACK|flagFIN, "")},
		"data over IPv6":          {frame: ethernet(client6, "[fd01::2]:80", flagACK, "x"), calls: true, queued: true},
		"a keepalive over IPv6":   {frame: ethernet(client6, "[fd01::2]:80", flagACK, ""), replied: true},
		"a datagram over IPv6":    {frame: ethernet(client6, "[fd01::2]:53", 0, ""), calls: true, queued: true},
		"a full window":           {frame: windowFull(), replied: true},
	} {
		s, ok := parseSegment(c.frame)
		kept, err := filter.Run(c.frame)
		guest := server{guest: guestAddress.Addr(), guest6: guest6.Addr(), ports: declared}
		got := []bool{s.fromClient(guest), s.fromGuest(guest),
			s.keepaliveReply() != nil, kept > 0}
		if !ok || err != nil || !slices.Equal(got, []bool{c.calls, c.answers, c.replied, c.queued}) {
			t.Errorf("%s: calls, answers, is replied to, is queued: %v (%v, %v)", name, got, ok, err)
		}
	}
}

func TestWithAnyPortOnlyTheGuestsOwnConnectionsAreIgnored(t *testing.T) {
	guest := server{guest: guestAddress.Addr(), anyPort: true}
	call, _ := parseSegment(ethernet(client, "192.0.0.2:81", flagSYN, ""))
	reply, _ := parseSegment(ethernet(client, "192.0.0.2:40000", flagACK, "x"))
	if !call.fromClient(guest) || reply.fromClient(guest) {
		t.Errorf("a call counts: %v; a reply counts: %v", call.fromClient(guest), reply.fromClient(guest))
	}
}

func TestAKeepaliveIsAcknowledged(t *testing.T) {
	probe, _ := parseSegment(ethernet(client, guest80, flagACK, ""))
	reply, _ := parseSegment(probe.keepaliveReply())
	if reply.from != probe.to || reply.to != probe.from || string(reply.frame[:12]) != "fr-macto-mac" {
		t.Errorf("it goes from %s to %s", reply.from, reply.to)
	}
	if seq, ack, times := bigEndian.Uint32(reply.tcp[4:]), bigEndian.Uint32(reply.tcp[8:]),
		string(reply.tcp[24:]); seq != 9 ||
		ack != 8 || times != "timemine" {
		t.Errorf("sequence %d, acknowledgement %d, timestamps %q", seq, ack, times)
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(ethernet(client, guest80, flagACK, ""))
	f.Add(ethernet(client, guest80, 0, "x"))
	f.Add(ethernet(client6, "[fd01::2]:80", flagACK, ""))
	f.Add(announcement(guestAddress.Addr()))
	f.Fuzz(func(t *testing.T, frame []byte) {
		if reply := arpReply(frame, guestAddress.Addr()); reply != nil &&
			(len(reply) != ethernetSize+arpSize || arpReply(reply, guestAddress.Addr()) != nil) {
			t.Errorf("the answer to ARP is %x", reply)
		}
		s, ok := parseSegment(frame)
		if !ok || s.keepaliveReply() == nil {
			return
		}
		if reply, ok := parseSegment(s.keepaliveReply()); !ok || reply.isActivity() ||
			reply.from.Addr().Is4() && internetChecksum(reply.frame[ethernetSize:][:ipSize]) != 0 {
			t.Errorf("the answer to a keepalive is %x", reply.frame)
		}
	})
}
