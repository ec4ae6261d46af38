// Package hostnet is the private network of one VM on one host. It lives in the supervisor's network namespace, which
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

// The addresses come from the ranges reserved for documentation, so they shadow no real address. All VMs use the same
// ones.
var (
	// Guest is the guest's address on the overlay.
	Guest = netip.MustParsePrefix("192.0.2.2/24")
	// Gateway is the supervisor's address on the overlay.
	Gateway    = netip.MustParsePrefix("192.0.2.1/24")
	podGateway = netip.MustParsePrefix("198.51.100.1/24")
)

// Network holds the two bridges that runners are connected to.
type Network struct{ pods, overlay netlink.Link }

// New builds the network in the caller's namespace, which must be empty.
func New() (*Network, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	for _, link := range links {
		if link.Attrs().Flags&net.FlagUp != 0 {
			return nil, errors.New("the supervisor needs a network namespace of its own: start it with bellows run")
		}
	}
	h := &Network{}
	h.pods, err = bridge("pods", podGateway)
	if err != nil {
		return nil, err
	}
	h.overlay, err = bridge("overlay", Gateway)
	if err != nil {
		return nil, err
	}
	// A static entry, because an ARP request sent while the guest is paused is retried only after a second.
	return h, neighbour(h.overlay, Guest.Addr())
}

func bridge(name string, address netip.Prefix) (netlink.Link, error) {
	link, err := netdev.Bridge(name, netdev.MAC(address.Addr()))
	if err != nil {
		return nil, err
	}
	return link, netdev.Up(netdev.Here, link, address)
}

func neighbour(link netlink.Link, address netip.Addr) error {
	return netlink.NeighSet(&netlink.Neigh{
		LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: address.AsSlice(), HardwareAddr: netdev.MAC(address),
	})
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
