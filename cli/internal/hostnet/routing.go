package hostnet

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
)

// A packet from the guest that has one of these marks is routed by the table of the same number.
const (
	// toProxy delivers a reply to the supervisor's socket, which has the client's address.
	toProxy = 1
	// toSource sends a packet to the host that the VM came from.
	toSource = 2
)

// The priorities of the routing rules. The one for local addresses, which normally comes first, follows the marks: a
// host that the VM came from has the same addresses.
const markPriority, localPriority = 10, 20

// setSysctl changes a setting of the supervisor's own namespace.
func setSysctl(name, value string) error {
	if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0); err != nil {
		return fmt.Errorf("configure the VM's network namespace: %w", err)
	}
	return nil
}

// tune undoes settings that a namespace inherits from some hosts, and makes connections sturdier. Most networks
// work without that, as they must where /proc/sys is read-only.
func tune() {
	for name, value := range map[string]string{
		"ipv4/conf/all/rp_filter": "0", "ipv4/conf/default/rp_filter": "0",
		"ipv4/conf/all/src_valid_mark": "0", "ipv4/conf/default/src_valid_mark": "0",
		// Without this, one client address can open only about 470 connections a second.
		"ipv4/tcp_tw_reuse": "1",
	} {
		_ = setSysctl(name, value)
	}
}

func family(a netip.Addr) int {
	if a.Is6() {
		return unix.AF_INET6
	}
	return unix.AF_INET
}

func everywhere(like netip.Addr) netip.Prefix { return netip.PrefixFrom(like, 0).Masked() }

// routeToGuest makes link the way to the guest.
func (h *Network) routeToGuest(link netlink.Link) (err error) {
	for _, a := range h.guest.addresses() {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: netdev.IPNet(only(a))}
		err = errors.Join(err, netlink.RouteReplace(route))
	}
	return err
}

// routeMarked sends all packets with a mark by one route.
func (h *Network) routeMarked(mark uint32, link netlink.Link, kind int) (err error) {
	for _, a := range h.guest.addresses() {
		rule := netlink.NewRule()
		rule.Family, rule.Priority, rule.Mark, rule.Table = family(a), markPriority, mark, int(mark)
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: netdev.IPNet(everywhere(a)), Table: int(mark), Type: kind}
		if kind == unix.RTN_LOCAL {
			route.Scope = netlink.SCOPE_HOST
		}
		err = errors.Join(err, netlink.RuleAdd(rule), netlink.RouteAdd(route))
	}
	return err
}

// installRules marks the guest's packets. Connection tracking tells apart a reply to the proxy, a connection of the
// guest's own, and one that began on another host.
func (h *Network) installRules() (err error) {
	for _, a := range h.guest.addresses() {
		newTable := netdev.NewTable
		if a.Is6() {
			newTable = netdev.NewIPv6Table
		}
		table := newTable("bellows")
		raw, marks := table.Raw("untracked"), table.Filter("marks", nftables.ChainHookPrerouting)
		raw(netdev.InputIs(sourceLink), netdev.NoTrack())
		for _, fromGuest := range []string{h.overlay.Attrs().Name, targetLink} {
			marks(netdev.InputIs(fromGuest), netdev.Reply(), netdev.SetMark(toProxy))
			marks(netdev.InputIs(fromGuest), netdev.Invalid(), netdev.SetMark(toSource))
		}
		if a == h.guest.Private {
			raw(netdev.SourceIn(privateRange), netdev.DestinationIn(privateRange), netdev.NoTrack())
			// passt answers to the address that it last saw, so forwarded DNS queries must have the guest's.
			table.NAT("queries", nftables.ChainHookPostrouting)(
				netdev.OutputIs(outboundLink), netdev.SourceIn(only(gateway.Addr())), netdev.SendFrom(a))
		}
		err = errors.Join(err, table.Commit())
	}
	// A segment outside the window must not be taken for one of an unknown connection.
	_ = setSysctl("netfilter/nf_conntrack_tcp_be_liberal", "1")
	return err
}
