package overlay

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
)

// Access says which ports of which guests a node's senders may use. All else is closed.
type Access struct {
	// Pods and Guests are the node's, in groups that are treated alike.
	Pods, Guests []Group
	// Node is what the node's own processes may call, and Others what anything else that it forwards may.
	Node, Others []netdev.Endpoint
	// Nodes has the nodes' overlay addresses. They take nothing but answers, so anyone may send to them.
	Nodes []netip.Addr
}

// Group is senders that may do the same.
type Group struct {
	Senders []netip.Addr
	// Calls has the guests that they may call, each with a port of that guest's.
	Calls []netdev.Endpoint
	// Answers has the guests that may call them, each with a port of their own.
	Answers []netdev.Endpoint
}

const (
	tcpACK, tcpRST = 0x10, 0x04
	// firstClientPort is where Linux's ephemeral ports begin.
	firstClientPort = 32768
)

// guestBranches adds chains that judge the IPv4 frames of guests, and returns that of each address.
//
// They keep no state, which would not move with a guest. So an answer is told by its look: it comes
// from a port that the receiver may call, and cannot open a connection.
func guestBranches(table *netdev.Table, a Access) map[netip.Addr]string {
	nodes, branches := table.Addresses(a.Nodes), map[netip.Addr]string{}
	for i, group := range a.Guests {
		name := fmt.Sprint("guests-", i)
		for _, sender := range group.Senders {
			branches[sender] = name
		}
		branch := table.Branch(name)
		// The MAC address decides who gets a frame, whatever IP address is in it.
		pass := func(parts ...netdev.Exprs) { branch(netdev.Unicast(), slices.Concat(parts...), netdev.Accept()) }
		answer := table.Endpoints(group.Answers).Have(netdev.Listener, netdev.ToClient)
		known := table.Addresses(addressesOf(group.Calls, group.Answers)).Have(netdev.Listener)
		pass(nodes.Have(netdev.Listener))
		pass(table.Endpoints(group.Calls).Have(netdev.Listener, netdev.FromClient))
		pass(answer, netdev.ProtocolIs(unix.IPPROTO_TCP), netdev.HasTCPFlag(tcpACK|tcpRST))
		pass(answer, netdev.ProtocolIs(unix.IPPROTO_UDP), netdev.DestinationPortFrom(firstClientPort))
		pass(known, netdev.ProtocolIs(unix.IPPROTO_ICMP))
		pass(known, netdev.LaterFragment())
		branch(netdev.Drop())
	}
	return branches
}

// limitCalls judges the connections that the node and its pods open. The node tracks those.
func limitCalls(table *netdev.Table, a Access) {
	addBranch := func(name string, calls []netdev.Endpoint) string {
		branch := table.Branch(name)
		branch(table.Endpoints(calls).Have(netdev.DestinationIP, netdev.FromClient), netdev.Accept())
		branch(netdev.ProtocolIs(unix.IPPROTO_ICMP), table.Addresses(addressesOf(calls)).Have(netdev.DestinationIP), netdev.Accept())
		branch(netdev.Drop())
		return name
	}
	byPod := map[netip.Addr]string{}
	for i, group := range a.Pods {
		name := addBranch(fmt.Sprint("pods-", i), group.Calls)
		for _, sender := range group.Senders {
			byPod[sender] = name
		}
	}
	toOverlay := netdev.OutputIs(bridgeName)
	forwarded := table.Filter("forwarded-calls", nftables.ChainHookForward)
	forwarded(netdev.InputIs(bridgeName), netdev.Accept())
	forwarded(toOverlay, netdev.Established(), netdev.Accept())
	forwarded(toOverlay, table.ByAddress(netdev.SourceIP, byPod))
	forwarded(toOverlay, netdev.GoTo(addBranch("others", a.Others)))

	own := table.Filter("own-calls", nftables.ChainHookOutput)
	own(toOverlay, netdev.Established(), netdev.Accept())
	own(toOverlay, table.Addresses(a.Nodes).Have(netdev.DestinationIP), netdev.Accept())
	own(toOverlay, netdev.GoTo(addBranch("node", a.Node)))
}

func addressesOf(lists ...[]netdev.Endpoint) (addresses []netip.Addr) {
	for _, e := range slices.Concat(lists...) {
		addresses = append(addresses, e.Address)
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}
