package hostnet

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/miekg/dns"
)

func TestNoClientIsTakenForAnother(t *testing.T) {
	member := Guest{Private: RandomPrivateAddress()}
	for client, want := range map[string]string{
		"203.0.113.9": "203.0.113.9", "::ffff:10.0.0.1": "10.0.0.1", "2001:db8::1": "2001:db8::1",
		"127.0.0.2": "192.0.2.1", "::1": "192.0.2.1",
		"0.0.0.0": "refused", "": "refused",
		"192.0.2.1": "refused", "192.0.0.1": "refused", "198.19.0.1": "refused", "fd3b:e110:57c2::1": "refused",
	} {
		address, _ := netip.ParseAddr(client)
		source, err := member.source(address)
		got := source.String()
		if err != nil {
			got = "refused"
		}
		if got != want {
			t.Errorf("%s is seen as %s, want %s", client, got, want)
		}
	}
	if _, err := (Guest{}).source(netip.MustParseAddr("198.19.0.1")); err != nil {
		t.Errorf("without a private network: %v", err)
	}
}

func TestAMembersNameHasOnlyIPv4Addresses(t *testing.T) {
	resolve := func(name string) []netip.Addr {
		return map[string][]netip.Addr{"db": {netip.MustParseAddr("198.18.0.7")}}[name]
	}
	for _, c := range []struct {
		name string
		kind uint16
		want string
	}{
		{"db.", dns.TypeA, "NOERROR [db.\t5\tIN\tA\t198.18.0.7]"},
		// NXDOMAIN would tell some resolvers that the name has no IPv4 address either.
		{"db.", dns.TypeAAAA, "NOERROR []"},
		{"other.", dns.TypeA, "NXDOMAIN []"},
	} {
		reply := answer(new(dns.Msg).SetQuestion(c.name, c.kind), resolve)
		if got := fmt.Sprint(dns.RcodeToString[reply.Rcode], " ", reply.Answer); got != c.want {
			t.Errorf("%s, type %d: got %q, want %q", c.name, c.kind, got, c.want)
		}
	}
}

func TestHostsThatRelayShareNoPorts(t *testing.T) {
	if r, err := FreePortRange([]PortRange{0, 2}); r != 1 || err != nil {
		t.Errorf("got %d, %v", r, err)
	}
	if r, err := FreePortRange([]PortRange{2, 0, 1}); err == nil {
		t.Errorf("got %d, which is in use", r)
	}
	for _, text := range portRanges {
		var first, last int
		if _, err := fmt.Sscan(text, &first, &last); err != nil || last-first < maxConnections {
			t.Errorf("the range %s is too small (%v)", text, err)
		}
	}
}
