// Package hostnet is the network of one VM on one host. It lives in the supervisor's network namespace, which
// plays the role of a Kubernetes node: each runner has its own namespace and address, like a pod, and a link to the
// overlay on which the guest keeps its address.
package hostnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
)

// podGateway is the supervisor's address among the runners.
var podGateway = netip.MustParsePrefix("198.51.100.1/24")

// Network holds the two bridges that runners are connected to.
type Network struct {
	guest         Guest
	pods, overlay netlink.Link
	// router is nil unless the guest is on a private network.
	router *router
}

// New builds the network in the caller's namespace, which must be empty.
func New(guest Guest) (*Network, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	for _, link := range links {
		if link.Attrs().Flags&net.FlagUp != 0 {
			return nil, errors.New("the supervisor needs a network namespace of its own: start it with bellows run")
		}
	}
	tune()
	h, own := &Network{guest: guest}, []netip.Prefix{gateway}
	if guest.IPv6 {
		own = append(own, only(ipv6Clients), gateway6)
	}
	h.pods, err = bridge("pods", podGateway)
	if err != nil {
		return nil, err
	}
	h.overlay, err = bridge("overlay", own...)
	if err != nil {
		return nil, err
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return nil, err
	}
	// With forwarding, a guest that has no route out learns that at once.
	err = errors.Join(netlink.LinkSetUp(loopback), netdev.Enable(h.overlay, netdev.Forwarding), h.routeToGuest(h.overlay),
		h.routeMarked(toProxy, loopback, unix.RTN_LOCAL), h.installRules())
	// Static entries, because an ARP request sent while the guest is paused is retried only after a second.
	for _, a := range guest.addresses() {
		err = errors.Join(err, neighbour(h.overlay, a, guest.Prefix().Addr()))
	}
	return h, err
}

func bridge(name string, addresses ...netip.Prefix) (netlink.Link, error) {
	link, err := netdev.Bridge(name, netdev.MAC(addresses[0].Addr()))
	if err != nil {
		return nil, err
	}
	return link, netdev.Up(netdev.Here, link, addresses...)
}

// neighbour gives an address the MAC address of an IPv4 one.
func neighbour(link netlink.Link, address, owner netip.Addr) error {
	return netlink.NeighSet(&netlink.Neigh{
		LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: address.AsSlice(), HardwareAddr: netdev.MAC(owner),
	})
}

// ListenForRunners listens on a port that runners can connect to.
func ListenForRunners() (*net.TCPListener, error) {
	return net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(podGateway.Addr(), 0)))
}

// PodAddress returns the address of runner number n.
func PodAddress(n int) netip.Addr {
	address := podGateway.Addr().As4()
	address[3] = byte(2 + n%250)
	return netip.AddrFrom4(address)
}

// Connect adds eth0 and the overlay link to the namespace of runner number n, which is process pid.
func (h *Network) Connect(n, pid int, overlayLink string) error {
	namespace, err := netns.GetFromPid(pid)
	if err != nil {
		return fmt.Errorf("find the runner's network namespace: %w", err)
	}
	defer namespace.Close()
	address := netip.PrefixFrom(PodAddress(n), podGateway.Bits())
	err = errors.Join(
		netdev.Veth(portName(h.pods, n), h.pods,
			netdev.Peer{Name: "eth0", Namespace: namespace, MAC: netdev.MAC(address.Addr())}),
		netdev.Veth(portName(h.overlay, n), h.overlay, netdev.Peer{Name: overlayLink, Namespace: namespace}))
	if err != nil {
		return err
	}
	inside, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer inside.Close()
	loopback, err1 := inside.LinkByName("lo")
	eth0, err2 := inside.LinkByName("eth0")
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	return errors.Join(inside.LinkSetUp(loopback), netdev.Up(inside, eth0, address))
}

// Disconnect removes the links of runner number n. The kernel would remove them with its namespace, but only some time
// after the runner exits.
func (h *Network) Disconnect(n int) {
	for _, bridge := range []netlink.Link{h.pods, h.overlay} {
		_ = netlink.LinkDel(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: portName(bridge, n)}})
	}
}

func portName(bridge netlink.Link, n int) string { return fmt.Sprint(bridge.Attrs().Name, n) }
