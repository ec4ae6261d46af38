// Package network connects a guest to the network namespace that its runner is in.
//
// The guest's first interface is on a private link, behind NAT on the runner's address. That link looks the same under
// every runner, so a migration changes nothing in the guest. The second interface, if any, is bridged to the overlay.
package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	natTap        = "vm-nat"
	overlayTap    = "vm-overlay"
	overlayBridge = "vm-bridge"
)

// The private link is in the range that RFC 7335 sets aside for use inside one host, so
// it hides no real address from the guest.
var (
	gatewayAddress = netip.MustParsePrefix("192.0.0.1/30")
	guestAddress   = guestcmd.GuestAddress
)

// Network is the host's side of the guest's interfaces.
type Network struct {
	interfaces []guestapi.Interface
	taps       []tap
	ports      []runnerapi.Port
	requests   requestTracker
}

// Setup builds the network. It lasts as long as the namespace, except the taps, which go when their last descriptor
// does.
func Setup(ctx context.Context, config runnerapi.Network) (*Network, error) {
	n := &Network{ports: config.Ports}
	err := n.addNAT(config.Ports)
	if err == nil && config.Overlay != nil {
		err = n.addOverlay(ctx, *config.Overlay)
	}
	if err != nil {
		n.Close()
		return nil, fmt.Errorf("set up the network: %w", err)
	}
	n.requests = trackRequests(n.taps)
	return n, nil
}

// Close closes the runner's copies of the taps.
func (n *Network) Close() {
	for _, t := range n.taps {
		unix.Close(t.fd)
	}
	n.taps = nil
	if conn := n.requests.conn; conn != nil {
		_ = conn.CloseLasting()
	}
}

// OpenTaps opens that many queues of each tap for a QEMU. The caller closes them, even after an error. Only the first
// queue outlives a QEMU, which leaves the others detached.
func (n *Network) OpenTaps(queues int) (taps [][]*os.File, err error) {
	for i, t := range n.taps {
		f, err := t.open()
		if err != nil {
			return taps, err
		}
		taps = append(taps, []*os.File{f})
		for range queues - 1 {
			f, _, err := netdev.TapQueue(t.name)
			if err != nil {
				return taps, err
			}
			taps[i] = append(taps[i], f)
		}
	}
	return taps, nil
}

// Interfaces returns the interfaces that the guest must configure.
func (n *Network) Interfaces() []guestapi.Interface { return n.interfaces }

func (n *Network) addTap(name string, guest guestapi.Interface, anyPort bool) (netlink.Link, error) {
	file, link, err := netdev.TapQueue(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// A tap never queues, so the default of 256 qdiscs would only waste memory. A kernel that rejects this has none.
	_ = netlink.QdiscReplace(&netlink.GenericQdisc{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_ROOT}, QdiscType: "noqueue",
	})
	guest.MAC = netdev.MAC(guest.Address.Addr()).String()
	n.taps = append(n.taps, tap{name, fd, server{guest.Address.Addr(), guest.Address6.Addr(), n.ports, anyPort}})
	n.interfaces = append(n.interfaces, guest)
	return link, netlink.LinkSetMTU(link, guest.MTU)
}

func (n *Network) addNAT(ports []runnerapi.Port) error {
	own, mtu, err := enableUplinks()
	if err != nil {
		return err
	}
	tap, err := n.addTap(natTap,
		guestapi.Interface{Address: guestAddress, Gateway: gatewayAddress.Addr(), MTU: mtu}, false)
	if err != nil {
		return err
	}
	return errors.Join(
		netlink.LinkSetHardwareAddr(tap, netdev.MAC(gatewayAddress.Addr())),
		// Connections to 127.0.0.1, such as kubectl port-forward makes, reach the guest too.
		netdev.Enable(tap, netdev.Forwarding, netdev.RouteLocalnet),
		installRules(own, ports),
		netdev.Up(netdev.Here, tap, gatewayAddress))
}

// enableUplinks enables forwarding on the links that have an address, and returns the addresses and the lowest MTU.
func enableUplinks() (own []netip.Addr, mtu int, err error) {
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil {
		return nil, 0, err
	}
	mtu = 1500
	for _, a := range addresses {
		address, _ := netip.AddrFromSlice(a.IP.To4())
		own = append(own, address)
		if address.IsLoopback() {
			continue
		}
		link, err := netlink.LinkByIndex(a.LinkIndex)
		if err != nil {
			return nil, 0, err
		}
		if err := netdev.Enable(link, netdev.Forwarding); err != nil {
			return nil, 0, err
		}
		mtu = min(mtu, link.Attrs().MTU)
	}
	return slices.Compact(own), mtu, nil
}

func (n *Network) addOverlay(ctx context.Context, overlay runnerapi.Overlay) error {
	uplink, err := awaitLink(ctx, overlay.Link)
	if err != nil {
		return err
	}
	bridge, err := netdev.Bridge(overlayBridge, nil)
	if err != nil {
		return err
	}
	tap, err := n.addTap(overlayTap, guestapi.Interface{
		Address: overlay.Address, Gateway: overlay.Gateway, Address6: overlay.Address6, Gateway6: overlay.Gateway6,
		MTU: uplink.Attrs().MTU,
	}, overlay.AnyPort)
	if err != nil {
		return err
	}
	if overlay.Gateway.IsValid() {
		n.interfaces[0].Gateway = netip.Addr{}
	}
	return errors.Join(netdev.Attach(uplink, bridge), netdev.Attach(tap, bridge), netdev.Up(netdev.Here, bridge))
}

func awaitLink(ctx context.Context, name string) (netlink.Link, error) {
	updates, done := make(chan netlink.LinkUpdate), make(chan struct{})
	if err := netlink.LinkSubscribe(updates, done); err != nil {
		return nil, err
	}
	defer func() {
		close(done)
		go func() {
			// The subscription ends only when it is drained.
			for range updates {
			}
		}()
	}()
	for {
		if link, err := netlink.LinkByName(name); err == nil {
			return link, nil
		}
		select {
		case _, open := <-updates:
			if !open {
				return nil, errors.New("the kernel stopped reporting new interfaces")
			}
		case <-ctx.Done():
			return nil, fmt.Errorf("the overlay's interface %s did not appear: %w", name, context.Cause(ctx))
		}
	}
}

// portsPerCommit keeps the kernel's answers to one commit inside a netlink socket's buffer.
const portsPerCommit = 16

// installRules forwards the declared ports to the guest, masquerades its traffic, and blocks its access to the runner.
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
