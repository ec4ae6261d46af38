package system

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

func configureNetwork(interfaces []guestapi.Interface) error {
	links, err := netlink.LinkList()
	if err != nil {
		return fmt.Errorf("list network interfaces: %w", err)
	}
	for _, link := range links {
		if link.Attrs().Flags&net.FlagLoopback != 0 {
			if err := netlink.LinkSetUp(link); err != nil {
				return fmt.Errorf("bring up the loopback interface: %w", err)
			}
		}
	}
	for _, want := range interfaces {
		i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().HardwareAddr.String() == want.MAC })
		if i < 0 {
			return fmt.Errorf("no network interface has the address %s: the kernel may lack virtio-net", want.MAC)
		}
		if err := configureLink(links[i], want); err != nil {
			return fmt.Errorf("configure %s: %w", links[i].Attrs().Name, err)
		}
	}
	return nil
}

func configureLink(link netlink.Link, want guestapi.Interface) error {
	if want.MTU != 0 && want.MTU != link.Attrs().MTU {
		if err := netlink.LinkSetMTU(link, want.MTU); err != nil {
			return err
		}
	}
	address := &net.IPNet{IP: want.Address.Addr().AsSlice(), Mask: net.CIDRMask(want.Address.Bits(), want.Address.Addr().BitLen())}
	if err := errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: address}), netlink.LinkSetUp(link)); err != nil {
		return err
	}
	if !want.Gateway.IsValid() {
		return nil
	}
	return netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: want.Gateway.AsSlice()})
}
