package overlay

import (
	"net/netip"

	"github.com/google/nftables"

	"github.com/bellows-vm/bellows/internal/netdev"
)

const tableName = "bellows-overlay"

// installRules lets the node and its pods open connections to guests, and not the reverse.
// Only the client's node has any state for such a connection, so the guest is free to move.
func installRules(own netip.Prefix) error {
	table := netdev.NewTable(tableName)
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
	for _, chain := range []netdev.Chain{through, table.Filter("to-node", nftables.ChainHookInput)} {
		chain(fromOverlay, netdev.Established(), netdev.Accept())
		chain(fromOverlay, netdev.Drop())
	}
	return table.Commit()
}
