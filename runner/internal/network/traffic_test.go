package network

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/proto/units"
)

// bucket returns the kernel's, and how many packets have come to it.
func bucket(t *testing.T, s Shaper) (rate units.Bytes, packets uint32) {
	qdiscs, err := netlink.QdiscList(link(t, s.device))
	must(t, err)
	for _, q := range qdiscs {
		if tbf, is := q.(*netlink.Tbf); is {
			return units.Bytes(tbf.Rate), tbf.Statistics.Basic.Packets + tbf.Statistics.Queue.Qlen
		}
	}
	return 0, 0
}

func TestBothTapsShareALimitInEachDirection(t *testing.T) {
	inOwnNamespace(t, func(n *Network) {
		ingress, egress := n.Shapers()
		client := netip.MustParseAddrPort("10.0.0.1:4000")
		// Or the kernel would hold the client's packets back until the guest answers ARP.
		must(t, netlink.NeighSet(&netlink.Neigh{
			LinkIndex: link(t, natTap).Attrs().Index, State: netlink.NUD_PERMANENT, IP: guestAddress.Addr().
					AsSlice(), HardwareAddr: link(t, "eth0").Attrs().HardwareAddr,
		}))
		for s, fromGuest := range map[*Shaper]bool{&ingress: false, &egress: true} {
			for _, want := range []units.Bytes{128 * units.KiB, units.TiB, 0, 0, 10 * units.MiB} {
				must(t, s.Limit(want))
				if want == 0 {
					for _, name := range s.taps {
						_, redirected, err := s.redirected(name)
						_, gone := netlink.LinkByName(s.device)
						if redirected || err != nil || gone == nil {
							t.Errorf("%s is left on %s: %v", s.device, name, err)
						}
					}
					continue
				}
				_, before := bucket(t, *s)
				for _, tap := range n.taps {
					play(t, tap, client, 80, slices.Repeat([]step{{fromGuest: fromGuest, flags: flagACK, data: "x"}}, 10))
				}
				// A packet is counted once, however often the limit was set. The kernel may add a few of its own.
				if rate, after := bucket(t, *s); rate != want || after-before < 20 || after-before >= 30 {
					t.Errorf("%s has a rate of %s, not %s, or has had %d of 20 packets", s.device, rate, want, after-before)
				}
			}
		}
	})
}
