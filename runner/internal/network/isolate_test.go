package network

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// received returns which of the payloads have come to a descriptor since the last call, in order.
func received(fd int, payloads ...string) (got []string) {
	buf := make([]byte, maxFrame)
	for n, err := unix.Read(fd, buf); err == nil; n, err = unix.Read(fd, buf) {
		for _, p := range payloads {
			if bytes.HasSuffix(buf[:n], []byte(p)) {
				got = append(got, p)
			}
		}
	}
	return got
}

func TestIsolatedGuestSendsNothingAndGetsItsFramesOnRelease(t *testing.T) {
	inOwnNamespace(t, func(n *Network) {
		client := netip.MustParseAddrPort("10.0.0.1:4000")
		// Nobody answers ARP here.
		for name, address := range map[string]netip.Addr{natTap: guestAddress.Addr(), "eth0": client.Addr()} {
			must(t, netlink.NeighSet(&netlink.Neigh{
				LinkIndex: link(t, name).Attrs().Index, State: netlink.NUD_PERMANENT, IP: address.AsSlice(),
				HardwareAddr: link(t, "far-eth0").Attrs().HardwareAddr,
			}))
		}
		for i, farEnd := range []string{"far-eth0", "far-net1"} {
			tap := n.taps[i]
			far, err := packetSocket(farEnd, unix.ETH_P_ALL, nil)
			must(t, err)
			exchange := func(when string) {
				play(t, tap, client, 80, []step{{data: "to the guest " + when}, {fromGuest: true, data: "from it " + when}})
			}
			check := func(wantByGuest, wantOutside []string) {
				t.Helper()
				byGuest := received(tap.fd, "to the guest during", "to the guest after", "from it during")
				outside := received(far, "from it during", "from it after")
				if !slices.Equal(byGuest, wantByGuest) || !slices.Equal(outside, wantOutside) {
					t.Errorf("%s: the guest got %q, and the outside %q", tap.name, byGuest, outside)
				}
			}
			release, err := n.Isolate()
			must(t, err)
			exchange("during")
			check(nil, nil)
			must(t, release())
			must(t, release())
			exchange("after")
			check([]string{"to the guest during", "to the guest after"}, []string{"from it after"})
		}
	})
}
