package network

import (
	"net/netip"

	"github.com/google/nftables"

	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// portsPerCommit keeps the kernel's answers to one commit inside a netlink socket's buffer.
const portsPerCommit = 16

// installRules forwards the ports of the runner's own addresses to the guest, lets the
// guest out under those addresses, and keeps it away from the runner itself.
func installRules(own []netip.Addr, ports []runnerapi.Port) error {
	table := netdev.NewTable("bellows")

	toRunner := table.Filter("to-runner", nftables.ChainHookInput)
	toRunner(netdev.Established(), netdev.Accept())
	toRunner(netdev.InputIs(natTap), netdev.Drop())
	toRunner(netdev.InputIs(overlayBridge), netdev.Drop())

	guest := netip.PrefixFrom(guestAddress.Addr(), 32)
	through := table.Filter("through", nftables.ChainHookForward)
	through(netdev.InputIs(natTap), netdev.SourceIn(guest), netdev.Accept())
	through(netdev.InputIs(natTap), netdev.Drop())

	leaving := table.NAT("leaving", nftables.ChainHookPostrouting)
	leaving(netdev.SourceIn(guest), netdev.Masquerade())
	leaving(netdev.OutputIs(natTap), netdev.SourceIn(netip.MustParsePrefix("127.0.0.0/8")), netdev.Masquerade())

	arriving, local := table.NAT("arriving", nftables.ChainHookPrerouting), table.NAT("local", nftables.ChainHookOutput)
	for i, port := range ports {
		if i%portsPerCommit == portsPerCommit-1 {
			if err := table.Commit(); err != nil {
				return err
			}
		}
		for _, address := range own {
			for _, chain := range []netdev.Chain{arriving, local} {
				chain(netdev.DestinationIs(address), netdev.PortIs(port.UDP, port.Number), netdev.RedirectTo(guest.Addr()))
			}
		}
	}
	return table.Commit()
}
