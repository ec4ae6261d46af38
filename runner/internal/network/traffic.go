package network

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/proto/units"
)

// Traffic is what has passed one of the guest's interfaces, as the guest would count it.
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
		// What a tap transmits, the guest receives.
		if s := tap.Attrs().Statistics; s != nil {
			all = append(all,
				Traffic{Interface: fmt.Sprint("eth", i), Received: units.Bytes(s.TxBytes), Sent: units.Bytes(s.RxBytes)})
		}
	}
	return all, nil
}
