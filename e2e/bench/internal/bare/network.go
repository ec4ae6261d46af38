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

// newTaps makes the taps of one guest. They last until they are closed.
func (n *Network) newTaps(nics []nic) (taps []tap, err error) {
	for i, nic := range nics {
		t := tap{nic: nic, name: fmt.Sprint("tap", n.taps.Add(1))}
		var link netlink.Link
		t.first, link, err = t.openQueue()
		if err == nil {
			taps = append(taps, t)
		}
		// The guest uses only its first NIC. The others are there to keep the machines alike.
		if err == nil && i == 0 {
			err = netdev.Attach(link, n.bridge)
		}
		if err != nil {
			closeTaps(taps)
			return nil, err
		}
	}
	return taps, nil
}

// tap is the host's end of a NIC.
type tap struct {
	nic
	name string
	// first is the queue that QEMU never detaches. It keeps the device from one QEMU to the next.
	first *os.File
}

// openQueue creates the device if it does not exist.
func (t tap) openQueue() (*os.File, netlink.Link, error) {
	if t.queues > 1 {
		return netdev.TapQueue(t.name)
	}
	return netdev.Tap(t.name, true)
}

// openForQEMU returns the queues after the first, and a vhost device for every queue. They serve
// one QEMU: it aborts on a queue that another has detached, and a vhost device has one owner.
func (t tap) openForQEMU() (queues, vhosts []*os.File, err error) {
	queues, err = openMany(t.queues-1, func() (*os.File, error) {
		queue, _, err := t.openQueue()
		return queue, err
	})
	if err != nil || !t.vhost {
		return queues, nil, err
	}
	vhosts, err = openMany(t.queues, func() (*os.File, error) { return os.OpenFile("/dev/vhost-net", os.O_RDWR, 0) })
	if err != nil {
		closeAll(queues)
		return nil, nil, err
	}
	return queues, vhosts, nil
}

func openMany(count int, open func() (*os.File, error)) (files []*os.File, err error) {
	for range count {
		f, err := open()
		if err != nil {
			closeAll(files)
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

func closeTaps(taps []tap) {
	for _, t := range taps {
		t.first.Close()
	}
}
