// Package netdev creates network interfaces and nftables rules in the caller's network namespace. It
// needs only CAP_NET_ADMIN there.
package netdev

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Tap makes a tap device that lasts as long as the file is open in any process. With
// offload, each frame has a virtio header, so that large packets pass whole.
func Tap(name string, offload bool) (*os.File, netlink.Link, error) {
	if offload {
		return openTap(name, unix.IFF_TAP|unix.IFF_VNET_HDR)
	}
	return openTap(name, unix.IFF_TAP)
}

// TapQueue is Tap with offload for a device that has several queues. The first call makes the
// device, and each further one adds a queue until its file is closed.
func TapQueue(name string) (*os.File, netlink.Link, error) {
	return openTap(name, unix.IFF_TAP|unix.IFF_VNET_HDR|unix.IFF_MULTI_QUEUE)
}

// VirtioHeaderSize is the size of what precedes each packet of a device with offload.
const VirtioHeaderSize = 10

// Tun is Tap with offload for IP packets that have no Ethernet header. The device is up, and forwards.
func Tun(name string) (*os.File, netlink.Link, error) {
	f, link, err := openTap(name, unix.IFF_TUN|unix.IFF_VNET_HDR)
	if err != nil {
		return nil, nil, err
	}
	raw, err := f.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) {
			err = unix.IoctlSetInt(int(fd), unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4|unix.TUN_F_TSO6)
		})
	}
	if err := errors.Join(err, Enable(link, Forwarding), Up(Here, link)); err != nil {
		f.Close()
		return nil, nil, err
	}
	return f, link, nil
}

func openTap(name string, flags uint16) (*os.File, netlink.Link, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("open /dev/net/tun, which a VM's network needs: %w", err)
	}
	request, err := unix.NewIfreq(name)
	if err == nil {
		request.SetUint16(flags | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	}
	f := os.NewFile(uintptr(fd), name)
	var link netlink.Link
	if err == nil {
		link, err = netlink.LinkByName(name)
	}
	if err != nil {
		f.Close()
		return nil, nil, fmt.Errorf("create the tap device %s: %w", name, err)
	}
	return f, link, nil
}

// Bridge makes a bridge. With a MAC address of its own, it keeps that as ports come and go.
func Bridge(name string, mac net.HardwareAddr) (netlink.Link, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr = name, mac
	bridge := &netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}
	if err := netlink.LinkAdd(bridge); err != nil {
		return nil, fmt.Errorf("create the bridge %s: %w", name, err)
	}
	return bridge, nil
}

// Peer is the far end of a veth pair.
type Peer struct {
	Name      string
	Namespace netns.NsHandle
	// MAC is random if it is nil.
	MAC net.HardwareAddr
}

// Veth joins another namespace to a bridge. The pair goes when that namespace does.
func Veth(name string, bridge netlink.Link, peer Peer) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = name, bridge.Attrs().MTU
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace, veth.PeerHardwareAddr = peer.Name, netlink.NsFd(peer.Namespace), peer.MAC
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("create the veth pair %s: %w", name, err)
	}
	return Attach(veth, bridge)
}

// Up gives a link these addresses and no others, and brings it up.
func Up(h *netlink.Handle, link netlink.Link, addresses ...netip.Prefix) error {
	// This fails on a kernel without IPv6, which makes no address of its own either.
	_ = h.LinkSetIP6AddrGenMode(link, nl.IN6_ADDR_GEN_MODE_NONE)
	var err error
	for _, address := range addresses {
		err = errors.Join(err, h.AddrReplace(link, &netlink.Addr{IPNet: IPNet(address), Flags: unix.IFA_F_NODAD}))
	}
	if err := errors.Join(err, h.LinkSetUp(link)); err != nil {
		return fmt.Errorf("bring up %s: %w", link.Attrs().Name, err)
	}
	return nil
}

// Here is a handle on the caller's network namespace.
var Here = &netlink.Handle{}

// Attach makes a link a port of a bridge, and brings it up.
func Attach(link, bridge netlink.Link) error {
	if err := netlink.LinkSetMaster(link, bridge); err != nil {
		return fmt.Errorf("attach %s to %s: %w", link.Attrs().Name, bridge.Attrs().Name, err)
	}
	return Up(Here, link)
}

// Setting is an IPv4 setting of one link, numbered as in linux/ip.h.
type Setting int

// The settings that Bellows turns on.
const (
	Forwarding    Setting = 1
	AcceptLocal   Setting = 23
	RouteLocalnet Setting = 26
)

// Enable turns settings on through netlink, which works where /proc/sys is read-only, as in a pod.
func Enable(link netlink.Link, settings ...Setting) error {
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(link.Attrs().Index)
	request.AddData(header)
	families := nl.NewRtAttr(unix.IFLA_AF_SPEC, nil)
	conf := families.AddRtAttr(unix.AF_INET, nil).AddRtAttr(unix.IFLA_INET_CONF, nil)
	for _, s := range settings {
		conf.AddRtAttr(int(s), nl.Uint32Attr(1))
	}
	request.AddData(families)
	if _, err := request.Execute(unix.NETLINK_ROUTE, 0); err != nil {
		return fmt.Errorf("configure IPv4 on %s: %w", link.Attrs().Name, err)
	}
	return nil
}

// IPNet converts an address with its prefix length.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// MAC derives a locally administered MAC address from an IPv4 address, so that whoever
// holds the one has the other, and no neighbour's ARP cache goes stale.
func MAC(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0xbe}, address.AsSlice()...)
}
