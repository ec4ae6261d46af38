package overlay

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// tunnelOverheadBytes is the outer IPv4, UDP and VXLAN headers, and the inner Ethernet one.
const tunnelOverheadBytes = 20 + 8 + 8 + 14

// Tunnel is what all nodes must agree on.
type Tunnel struct {
	// Port is the UDP port.
	Port int
	// VNI is the VXLAN network identifier.
	VNI int
}

// Check fails if a Tunnel is invalid.
func (t Tunnel) Check() error {
	if t.Port < 1 || t.Port >= 1<<16 {
		return fmt.Errorf("the overlay's port is %d, but must be from 1 to %d", t.Port, 1<<16-1)
	}
	if t.VNI < 1 || t.VNI >= 1<<24 {
		return fmt.Errorf("the overlay's VNI is %d, but must be from 1 to %d", t.VNI, 1<<24-1)
	}
	return nil
}

func syncTunnel(t Tunnel, local netip.Addr, mtu int) (netlink.Link, error) {
	link, err := findLink(tunnelName)
	if err != nil {
		return nil, err
	}
	if have, ok := link.(*netlink.Vxlan); ok {
		if have.Port == t.Port && have.VxlanId == t.VNI && have.SrcAddr.Equal(local.AsSlice()) {
			if err := netlink.LinkSetMTU(have, mtu); err != nil {
				return nil, fmt.Errorf("set the MTU of %s: %w", tunnelName, err)
			}
			return have, nil
		}
		// The kernel changes neither the port nor the VNI of a device.
		if err := netlink.LinkDel(have); err != nil {
			return nil, fmt.Errorf("replace %s: %w", tunnelName, err)
		}
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = tunnelName, mtu
	// With learning, a migrated guest's first frame redirects its traffic on every node, and
	// the API server has no part in the switch.
	tunnel := &netlink.Vxlan{LinkAttrs: attrs, VxlanId: t.VNI, Port: t.Port, SrcAddr: local.AsSlice(), Learning: true}
	if err := netlink.LinkAdd(tunnel); err != nil {
		return nil, fmt.Errorf("create the VXLAN device %s with VNI %d on UDP port %d: %w", tunnelName, t.VNI, t.Port, err)
	}
	return tunnel, nil
}

// floodMAC marks the entries that get a copy of each broadcast, and of each frame for a
// MAC address that has not been learned.
var floodMAC = make(net.HardwareAddr, 6)

// syncPeers floods to exactly these peers, and forgets what was learned from any other.
func syncPeers(tunnel netlink.Link, peers []netip.Addr) error {
	index := tunnel.Attrs().Index
	entries, err := netlink.NeighList(index, unix.AF_BRIDGE)
	if err != nil {
		return fmt.Errorf("list the peers of %s: %w", tunnelName, err)
	}
	missing, stale := diffPeers(entries, peers)
	var errs []error
	for _, peer := range missing {
		if err := netlink.NeighAppend(&netlink.Neigh{
			LinkIndex: index, Family: unix.AF_BRIDGE, Flags: netlink.NTF_SELF, State: netlink.NUD_PERMANENT,
			HardwareAddr: floodMAC, IP: peer.AsSlice(),
		}); err != nil {
			errs = append(errs, fmt.Errorf("add the peer %s: %w", peer, err))
		}
	}
	for _, entry := range stale {
		// A learned entry can expire at any moment.
		if err := netlink.NeighDel(&entry); err != nil && !errors.Is(err, unix.ENOENT) {
			errs = append(errs, fmt.Errorf("remove the peer %s: %w", entry.IP, err))
		}
	}
	return errors.Join(errs...)
}

func diffPeers(entries []netlink.Neigh, peers []netip.Addr) (missing []netip.Addr, stale []netlink.Neigh) {
	flooded := make(map[netip.Addr]bool, len(peers))
	for _, peer := range peers {
		flooded[peer] = false
	}
	for _, entry := range entries {
		remote, ok := netip.AddrFromSlice(entry.IP.To4())
		if !ok {
			// The bridge's entries for this port are in the same list.
			continue
		}
		if _, wanted := flooded[remote]; !wanted {
			stale = append(stale, entry)
		} else if slices.Equal(entry.HardwareAddr, floodMAC) {
			flooded[remote] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(peers), func(peer netip.Addr) bool { return flooded[peer] }), stale
}

const discardPort = 9

// Probe makes the kernel resolve those nodes' overlay addresses. Nodes answer ARP, and nothing else.
func Probe(peers []netip.Addr) {
	for _, peer := range peers {
		if conn, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(peer, discardPort))); err == nil {
			_, _ = conn.Write(nil)
			conn.Close()
		}
	}
}

// Unreachable returns the peers that have not answered a Probe. The kernel takes up to 8 s to give up on a
// neighbour that has answered before.
func Unreachable(peers []netip.Addr) ([]netip.Addr, error) {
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
