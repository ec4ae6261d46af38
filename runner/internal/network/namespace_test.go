package network

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/internal/netdev"
	"github.com/bellows-vm/bellows/internal/netdev/netdevtest"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inOwnNamespace runs a test again in a process that has a network namespace of its own. There it
// gets a network with no guest, whose two uplinks have the peers far-eth0 and far-net1.
func inOwnNamespace(t *testing.T, test func(*Network)) {
	if !netdevtest.InOwnNamespace(t) {
		return
	}
	for name, addresses := range map[string][]netip.Prefix{"eth0": {netip.MustParsePrefix("10.0.0.2/24")}, "net1": nil} {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = name
		must(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: attrs, PeerName: "far-" + name}))
		must(t, errors.Join(netdev.Up(netdev.Here, link(t, name), addresses...),
			netdev.Up(netdev.Here, link(t, "far-"+name))))
	}
	n, err := Setup(t.Context(), runnerapi.Network{
		Ports:   declared,
		Overlay: &runnerapi.Overlay{Link: "net1", Address: netip.MustParsePrefix("10.1.0.2/24"), Address6: guest6},
	})
	must(t, err)
	defer n.Close()
	test(n)
}

func link(t *testing.T, name string) netlink.Link {
	t.Helper()
	l, err := netlink.LinkByName(name)
	must(t, err)
	return l
}
