package bare

import (
	"fmt"
	"net/netip"
	"os"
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

// newTaps makes the taps of one QEMU. They last until they are closed.
func (n *Network) newTaps(count int) (taps []*os.File, err error) {
	for i := range count {
		tap, link, err := netdev.Tap(fmt.Sprint("tap", n.taps.Add(1)), true)
		if err == nil {
			taps = append(taps, tap)
		}
		// The guest uses only its first NIC. The others are there to keep the machines alike.
		if err == nil && i == 0 {
			err = netdev.Attach(link, n.bridge)
		}
		if err != nil {
			closeAll(taps)
			return nil, err
		}
	}
	return taps, nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}
