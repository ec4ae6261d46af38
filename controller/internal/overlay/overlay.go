// Package overlay joins the caller's network namespace, a node's, to one Ethernet segment
// that spans the cluster:
//
//	runner pod - veth - bridge - VXLAN device ~ other nodes
//	                      |
//	       the node, and its pods by masquerade
//
// All state is in the kernel. Every function changes only what differs from what is asked
// for, so traffic does not notice the daemon restarting.
package overlay

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/internal/netdev"
)

const (
	bridgeName = "bellows0"
	tunnelName = "bellows-vxlan"
)

// Config is a node's part of the overlay.
type Config struct {
	Tunnel
	// Address is the node's own on the overlay, with the overlay's prefix length.
	Address netip.Prefix
	// Local and Peers are the addresses at which this node and the others reach each other.
	Local netip.Addr
	Peers []netip.Addr
}

// Sync makes the node's devices, forwarding entries and rules match a Config.
func Sync(c Config) error {
	underlay, err := linkWith(c.Local)
	if err != nil {
		return err
	}
	mtu := underlay.Attrs().MTU - tunnelOverheadBytes
	// The rules come first, so that no packet is ever handled without them.
	if err := installRules(c, underlay); err != nil {
		return err
	}
	bridge, err := syncBridge(c.Address, mtu)
	if err != nil {
		return err
	}
	tunnel, err := syncTunnel(c.Tunnel, c.Local, mtu)
	if err != nil {
		return err
	}
	if err := netdev.Attach(tunnel, bridge); err != nil {
		return err
	}
	return syncPeers(tunnel, c.Peers)
}

func syncBridge(address netip.Prefix, mtu int) (netlink.Link, error) {
	mac := netdev.MAC(address.Addr())
	bridge, err := findLink(bridgeName)
	if err == nil && bridge == nil {
		bridge, err = netdev.Bridge(bridgeName, mac)
	}
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(bridge.Attrs().HardwareAddr, mac) {
		err = netlink.LinkSetHardwareAddr(bridge, mac)
	}
	if err := errors.Join(err, netlink.LinkSetMTU(bridge, mtu), dropOtherAddresses(bridge, address)); err != nil {
		return nil, fmt.Errorf("configure %s: %w", bridgeName, err)
	}
	return bridge, errors.Join(netdev.Enable(bridge, netdev.Forwarding), netdev.Up(netdev.Here, bridge, address))
}

// dropOtherAddresses removes what is left of an earlier lease, which may be another's by now.
func dropOtherAddresses(link netlink.Link, keep netip.Prefix) error {
	addresses, err := netlink.AddrList(link, netlink.FAMILY_V4)
	for _, a := range addresses {
		if a.IPNet.String() != keep.String() {
			err = errors.Join(err, netlink.AddrDel(link, &a))
		}
	}
	return err
}

// findLink returns nil if there is no link of that name.
func findLink(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); err != nil && !missing {
		return nil, fmt.Errorf("look up %s: %w", name, err)
	}
	return link, nil
}

func linkWith(address netip.Addr) (netlink.Link, error) {
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil {
		return nil, fmt.Errorf("list the node's addresses: %w", err)
	}
	for _, a := range addresses {
		if a.IP.Equal(address.AsSlice()) {
			return netlink.LinkByIndex(a.LinkIndex)
		}
	}
	return nil, fmt.Errorf("no interface has the node's address %s: the daemon must run in the host's network", address)
}
