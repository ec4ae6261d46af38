package system

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"

	"github.com/bellows-vm/bellows/internal/netdev/netdevtest"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

func TestNewIdentityKeepsTheWorkloadsEditsInEtc(t *testing.T) {
	at := func(name, address, resolvConf string) guestapi.Identity {
		return guestapi.Identity{
			Hostname: name, ResolvConf: resolvConf, Interfaces: []guestapi.Interface{{Address: netip.MustParsePrefix(address)}},
		}
	}
	from := at("db", "10.0.0.2/24", "a")
	for name, c := range map[string]struct {
		to    guestapi.Identity
		hosts string
		want  map[string]string
	}{
		"the same VM": {from, "edited", map[string]string{}},
		"added lines": {at("dev", "10.0.0.3/24", "b"), "110.0.0.2\tdb\n10.0.0.2\tdb\n10.0.0.9 x", map[string]string{
			"hostname": "dev\n", "resolv.conf": "b", "hosts": "110.0.0.2\tdb\n10.0.0.3\tdev\n10.0.0.9 x",
		}},
		"an edited line": {
			at("db", "10.0.0.3/24", "a"), "10.0.0.2 db x", map[string]string{"hosts": "10.0.0.3\tdb\n10.0.0.2 db x"},
		},
	} {
		if diff := cmp.Diff(c.want, changedEtcFiles(from, c.to, c.hosts)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestNewIdentityLeavesNothingOfTheOldOnTheNetwork(t *testing.T) {
	if !netdevtest.InOwnNamespace(t) {
		return
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	at := func(mac, address, gateway string) guestapi.Interface {
		i := guestapi.Interface{MAC: "02:00:00:00:00:" + mac, Address: netip.MustParsePrefix(address), MTU: 1400}
		i.Gateway, _ = netip.ParseAddr(gateway)
		return i
	}
	kept := at("01", "10.0.0.2/30", "")
	from := []guestapi.Interface{kept, at("02", "10.1.0.2/24", "10.1.0.1")}
	to := []guestapi.Interface{kept, at("03", "10.2.0.3/16", "10.2.0.1")}
	var links []netlink.Link
	for i, old := range from {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = fmt.Sprint("eth", i)
		attrs.HardwareAddr, _ = net.ParseMAC(old.MAC)
		links = append(links, &netlink.Veth{LinkAttrs: attrs, PeerName: "far-" + attrs.Name})
		must(netlink.LinkAdd(links[i]))
	}
	must(configureNetwork(from))
	for i, l := range links {
		must(netlink.NeighSet(&netlink.Neigh{
			LinkIndex: l.Attrs().Index, State: netlink.NUD_STALE, IP: from[i].Address.Addr().Prev().AsSlice(),
			HardwareAddr: l.Attrs().HardwareAddr,
		}))
	}
	listener, err := net.Listen("tcp4", "10.1.0.2:80")
	must(err)
	defer listener.Close()

	unreachable, err := changeNetwork(from, to)
	must(err)
	got := []string{fmt.Sprint(unreachable)}
	for _, l := range links {
		now, err1 := netlink.LinkByName(l.Attrs().Name)
		routes, err2 := netlink.RouteList(l, netlink.FAMILY_V4)
		neighbours, err3 := netlink.NeighList(l.Attrs().Index, netlink.FAMILY_V4)
		must(errors.Join(err1, err2, err3))
		got = append(got, fmt.Sprint(now.Attrs().HardwareAddr, neighbours))
		for _, r := range routes {
			got = append(got, fmt.Sprint(r.Dst, r.Src, r.Gw))
		}
	}
	if diff := cmp.Diff([]string{
		"[10.1.0.2:80]", "02:00:00:00:00:01 []", "10.0.0.0/30 10.0.0.2 <nil>",
		"02:00:00:00:00:03 []", "0.0.0.0/0 <nil> 10.2.0.1", "10.2.0.0/16 10.2.0.3 <nil>",
	}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
