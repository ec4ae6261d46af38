package network

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// A bucket holds burstTime's worth, and at least two packets that the kernel has not split.
	burstTime, minBurst = 20 * time.Millisecond, 128 * units.KiB
	// A queue holds queueTime's worth, and at least all that is replayed after a resume or a migration.
	queueTime, minQueue = 50 * time.Millisecond, maxBuffered
)

// Shaper limits one direction of the guest's traffic. Both taps redirect their packets to one ifb
// device, whose token bucket delays them and drops only when its queue is full. Without a limit
// there is no such device, and a packet costs no more than before.
type Shaper struct {
	device string
	// hook is the side of a tap on which those packets pass.
	hook uint32
	taps []string
}

// Shapers returns the shapers for what the guest receives and sends, which a tap transmits and receives.
func (n *Network) Shapers() (ingress, egress Shaper) {
	var taps []string
	for _, t := range n.taps {
		taps = append(taps, t.name)
	}
	return Shaper{"vm-ingress", netlink.HANDLE_MIN_EGRESS, taps}, Shaper{"vm-egress", netlink.HANDLE_MIN_INGRESS, taps}
}

// Limit sets the rate in bytes a second. Zero removes the limit.
func (s Shaper) Limit(rate units.Bytes) (err error) {
	if rate == 0 {
		err = s.remove()
	} else {
		err = s.install(rate)
	}
	if err != nil {
		return fmt.Errorf("limit the network, which needs the kernel's ifb, sch_tbf, sch_ingress, "+
			"cls_u32 and act_mirred: %w", err)
	}
	return nil
}

func (s Shaper) install(rate units.Bytes) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = s.device
	err := netlink.LinkAdd(&netlink.Ifb{LinkAttrs: attrs})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("create the device %s: %w", s.device, err)
	}
	device, err := netlink.LinkByName(s.device)
	if err != nil {
		return err
	}
	err = errors.Join(netlink.QdiscReplace(tokenBucket(device, rate)), netdev.Up(netdev.Here, device))
	for _, tap := range s.taps {
		if err == nil {
			err = s.redirect(tap, device)
		}
	}
	return err
}

func tokenBucket(device netlink.Link, rate units.Bytes) *netlink.Tbf {
	bytesIn := func(d time.Duration, minimum units.Bytes) uint32 {
		return uint32(min(max(units.Bytes(float64(rate)*d.Seconds()), minimum), math.MaxInt32))
	}
	return &netlink.Tbf{
		QdiscAttrs: netlink.QdiscAttrs{
			LinkIndex: device.Attrs().Index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT,
		},
		Rate: uint64(rate), Limit: bytesIn(queueTime, minQueue),
		Buffer: netlink.Xmittime(uint64(rate), bytesIn(burstTime, minBurst)),
	}
}

func (s Shaper) filter(tap netlink.Link) *netlink.U32 {
	return &netlink.U32{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: tap.Attrs().Index, Parent: s.hook, Priority: 1, Protocol: unix.ETH_P_ALL},
	}
}

func (s Shaper) redirected(name string) (netlink.Link, bool, error) {
	tap, err := netlink.LinkByName(name)
	if err != nil {
		return nil, false, err
	}
	filters, err := netlink.FilterList(tap, s.hook)
	return tap, len(filters) > 0, err
}

func (s Shaper) redirect(name string, device netlink.Link) error {
	tap, done, err := s.redirected(name)
	if done || err != nil {
		return err
	}
	err = netlink.QdiscAdd(&netlink.Clsact{
		QdiscAttrs: netlink.QdiscAttrs{
			LinkIndex: tap.Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
		},
	})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	filter := s.filter(tap)
	filter.Actions = []netlink.Action{netlink.NewMirredAction(device.Attrs().Index)}
	return netlink.FilterAdd(filter)
}

// remove deletes the device last, since a filter that redirects to a missing device drops every packet.
func (s Shaper) remove() error {
	for _, name := range s.taps {
		tap, redirected, err := s.redirected(name)
		if redirected && err == nil {
			err = netlink.FilterDel(s.filter(tap))
		}
		if err != nil {
			return err
		}
	}
	device, err := netlink.LinkByName(s.device)
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return nil
	} else if err != nil {
		return err
	}
	return netlink.LinkDel(device)
}

// Traffic is the byte counters of one interface, from the guest's point of view.
type Traffic struct {
	Interface      string
	Received, Sent units.Bytes
}

// ReadTraffic reads the counters of the taps that exist. The guest cannot falsify those.
func ReadTraffic() (all []Traffic, err error) {
	for i, name := range []string{natTap, overlayTap} {
		tap, err := netlink.LinkByName(name)
		if errors.As(err, new(netlink.LinkNotFoundError)) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("read the counters of %s: %w", name, err)
		}
		if s := tap.Attrs().Statistics; s != nil {
			all = append(all,
				Traffic{Interface: fmt.Sprint("eth", i), Received: units.Bytes(s.TxBytes), Sent: units.Bytes(s.RxBytes)})
		}
	}
	return all, nil
}
