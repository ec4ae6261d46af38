package hostnet

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/proto/wire"
)

// A VM that moves to another host leaves the other ends of its connections behind, in the old supervisor or its passt.
// Their packets go through a relay: a stream between a device on each host.
const sourceLink, targetLink = "source", "target"

// PortRange numbers one of portRanges.
type PortRange int

// portRanges are for the proxy's connections to the guest. Hosts that have connections to one guest at the same time
// need one each, since they may use the same source address. The first is the kernel's default.
var portRanges = []string{"32768 60999", "1024 16895", "16896 32767"}

// FreePortRange returns a range for the next host of a VM.
func FreePortRange(used []PortRange) (PortRange, error) {
	for r := range PortRange(len(portRanges)) {
		if !slices.Contains(used, r) {
			return r, nil
		}
	}
	return 0, fmt.Errorf("%d earlier hosts still relay connections to the VM: close those of the first", len(used)-1)
}

// Relay is one end of a relay.
type Relay struct {
	link netlink.Link
	// Done is closed when the stream has ended.
	Done <-chan struct{}
}

func startRelay(name string, stream io.ReadWriteCloser) (Relay, error) {
	tun, link, err := netdev.Tun(name)
	if err != nil {
		return Relay{}, err
	}
	done := make(chan struct{})
	go readPackets(tun, func(packet []byte) { _ = wire.WriteFrame(stream, packet) })
	go func() {
		writePackets(tun, stream)
		tun.Close()
		stream.Close()
		close(done)
	}()
	return Relay{link, done}, netdev.Enable(link, netdev.AcceptLocal)
}

// Wait returns when the relay's device is gone, if it was started.
func (r Relay) Wait() {
	if r.Done != nil {
		<-r.Done
	}
}

// RelayToTarget takes the guest's packets from the host that it is moving to.
func (h *Network) RelayToTarget(stream io.ReadWriteCloser) (Relay, error) {
	return startRelay(targetLink, stream)
}

// SwitchTo sends the packets for the guest through a relay to its new host.
func (h *Network) SwitchTo(r Relay) error { return h.routeToGuest(r.link) }

// SwitchBack undoes SwitchTo.
func (h *Network) SwitchBack() error { return h.routeToGuest(h.overlay) }

// RelayToSource sends the guest's packets of each TCP connection that did not begin here to the host that it is coming
// from. It must precede the first connection.
func (h *Network) RelayToSource(stream io.ReadWriteCloser, ports PortRange) (Relay, error) {
	if ports < 0 || int(ports) >= len(portRanges) {
		return Relay{}, fmt.Errorf("there is no port range %d", ports)
	}
	r, err := startRelay(sourceLink, stream)
	if err != nil {
		return r, err
	}
	err = errors.Join(setSysctl("ipv4/ip_local_port_range", portRanges[ports]),
		setSysctl("netfilter/nf_conntrack_tcp_loose", "0"), h.routeMarked(toSource, r.link, unix.RTN_UNICAST))
	if h.guest.IPv6 {
		err = errors.Join(err, setSysctl("ipv6/conf/all/forwarding", "1"))
	}
	for _, a := range h.guest.addresses() {
		local := netlink.NewRule()
		local.Family, local.Table, local.Priority = family(a), unix.RT_TABLE_LOCAL, localPriority
		err = errors.Join(err, netlink.RuleAdd(local))
		local.Priority = 0
		err = errors.Join(err, netlink.RuleDel(local))
	}
	return r, err
}

// OpenConnections counts the guest's TCP connections that began on this host, in either direction.
func (h *Network) OpenConnections() (count int, err error) {
	for _, a := range h.guest.addresses() {
		flows, err := netlink.ConntrackTableList(netlink.ConntrackTable, netlink.InetFamily(family(a)))
		if err != nil {
			return 0, fmt.Errorf("list the open connections: %w", err)
		}
		for _, f := range flows {
			tcp, isTCP := f.ProtoInfo.(*netlink.ProtoInfoTCP)
			ofGuest := f.Forward.SrcIP.Equal(a.AsSlice()) || f.Forward.DstIP.Equal(a.AsSlice())
			if isTCP && ofGuest && tcp.State < nl.TCP_CONNTRACK_TIME_WAIT {
				count++
			}
		}
	}
	return count, nil
}
