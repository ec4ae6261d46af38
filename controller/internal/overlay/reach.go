package overlay

import (
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

const discardPort = 9

// Knock makes the kernel ask for those nodes' overlay addresses. They answer ARP, and nothing else.
func Knock(peers []netip.Addr) {
	for _, peer := range peers {
		if conn, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(peer, discardPort))); err == nil {
			_, _ = conn.Write(nil)
			conn.Close()
		}
	}
}

// Silent returns those that have not answered a Knock. The kernel takes up to 8 s to give up
// on one that it has heard before.
func Silent(peers []netip.Addr) ([]netip.Addr, error) {
	bridge, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return nil, err
	}
	known, err := netlink.NeighList(bridge.Attrs().Index, netlink.FAMILY_V4)
	return slices.DeleteFunc(slices.Clone(peers), func(peer netip.Addr) bool {
		return slices.ContainsFunc(known, func(n netlink.Neigh) bool {
			return n.IP.Equal(peer.AsSlice()) && n.State != netlink.NUD_NONE &&
				n.State&(netlink.NUD_FAILED|netlink.NUD_INCOMPLETE) == 0
		})
	}), err
}
