package bare

import (
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/e2e/bench/internal/initapi"
	"github.com/bellows-vm/bellows/internal/netdev"
)

// Network is the bridge that all bare guests are on.
type Network struct {
	bridge netlink.Link
	// taps counts those made so far, to name the next.
	taps atomic.Int64
}

// NewNetwork makes the bridge, which stays in the caller's network namespace.
func NewNetwork() (*Network, error) {
	address := netip.AddrFrom4(initapi.HostAddress)
	bridge, err := netdev.Bridge("bare", netdev.MAC(address))
	if err != nil {
		return nil, err
	}
	return &Network{bridge: bridge}, netdev.Up(netdev.Here, bridge, netip.PrefixFrom(address, 24))
}

// newTaps makes the taps of one guest. They last until they are closed.
func (n *Network) newTaps(nics []nic) (taps []tap, err error) {
	for i, nic := range nics {
		t := tap{nic: nic, name: fmt.Sprint("tap", n.taps.Add(1))}
		t.first, err = t.openQueue()
		if err == nil {
			taps = append(taps, t)
		}
		// The guest uses only its first NIC. The others are there to keep the machines alike.
		if err == nil && i == 0 {
			err = n.attach(t.name)
		}
		if err != nil {
			closeTaps(taps)
			return nil, err
		}
	}
	return taps, nil
}

func (n *Network) attach(name string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find the tap device %s: %w", name, err)
	}
	return netdev.Attach(link, n.bridge)
}
