package overlay

import (
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
)

const tableName = "bellows-overlay"

// installRules lets the node and its pods open connections to guests, and not the reverse.
// Only the client's node has any state for such a connection, so the guest is free to move.
func installRules(c Config, underlay netlink.Link) error {
	own, table := c.Address, netdev.NewTable(tableName)
	fromOverlay, toOverlay := netdev.InputIs(bridgeName), netdev.OutputIs(bridgeName)

	// With br_netfilter, conntrack also sees frames that merely cross the bridge. When a
	// guest leaves and comes back, their sequence numbers are far from those it remembers,
	// so it calls them invalid, and kube-proxy drops what is invalid.
	crossing := table.Raw("crossing")
	crossing(fromOverlay, netdev.DestinationIs(own.Addr()), netdev.Accept())
	crossing(fromOverlay, netdev.NoTrack())

	// A guest's route to any other address is through its runner's pod, which changes
	// when it moves.
	leaving := table.NAT("leaving", nftables.ChainHookPostrouting)
	leaving(toOverlay, netdev.SourceIn(own), netdev.Accept())
	leaving(toOverlay, netdev.Masquerade())

	// A guest that used the node as its router would get around its pod's network policy.
	through := table.Filter("through", nftables.ChainHookForward)
	through(fromOverlay, toOverlay, netdev.Accept())
	through(toOverlay, netdev.SourceIn(own), netdev.Drop())
	toNode := table.Filter("to-node", nftables.ChainHookInput)
	for _, chain := range []netdev.Chain{through, toNode} {
		chain(fromOverlay, netdev.Established(), netdev.Accept())
		chain(fromOverlay, netdev.Drop())
	}

	// Whoever can write into the tunnel can be anyone. A pod's packets for another node are stopped
	// here, since they may leave with this node's address.
	peers, tunnel := table.Addresses(c.Peers), netdev.PortIs(true, uint16(c.Port))
	for _, uplink := range uplinks(underlay, c.Peers) {
		for _, chain := range []netdev.Chain{toNode, through} {
			chain(tunnel, peers.Have(netdev.SourceIP), netdev.InputIs(uplink), netdev.DestinationIs(c.Local), netdev.Accept())
		}
	}
	toNode(tunnel, netdev.Drop())
	through(tunnel, peers.Have(netdev.DestinationIP), netdev.Drop())

	// A guest's packet that the node routed back onto the overlay would pass for the node's own.
	frames := netdev.NewBridgeTable(tableName)
	frames.Filter("to-node", nftables.ChainHookPrerouting)(
		netdev.DestinationMAC.Is(netdev.MAC(own.Addr())), netdev.Carries(unix.ETH_P_IP),
		netdev.DestinationIP.IsNot(own.Addr().AsSlice()), netdev.Drop())
	return errors.Join(frames.Commit(), table.Commit())
}

// uplinks names the interfaces on which a peer's packets may arrive: the one with the node's
// address, and those on any route to a peer. A pod's is none of them.
func uplinks(underlay netlink.Link, peers []netip.Addr) []string {
	indexes := map[int]bool{underlay.Attrs().Index: true}
	for _, peer := range peers {
		routes, _ := netlink.RouteGetWithOptions(peer.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
		for _, route := range routes {
			indexes[route.LinkIndex] = true
			for _, hop := range route.MultiPath {
				indexes[hop.LinkIndex] = true
			}
		}
	}
	var names []string
	for _, index := range slices.Sorted(maps.Keys(indexes)) {
		if link, err := netlink.LinkByIndex(index); index != 0 && err == nil {
			names = append(names, link.Attrs().Name)
		}
	}
	return names
}
