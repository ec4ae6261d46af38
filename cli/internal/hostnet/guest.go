package hostnet

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"

	"github.com/bellows-vm/bellows/internal/guestcmd"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// The addresses come from ranges that are reserved for documentation and for benchmarks, and from a random range of
// unique local addresses, so they shadow no real address.
var (
	// soleGuest is the address of every guest that is on no private network.
	soleGuest = netip.MustParsePrefix("192.0.2.2/24")
	// gateway is the supervisor's address on the overlay, from which the guest sees the host's loopback clients.
	gateway = netip.MustParsePrefix("192.0.2.1/24")
	// ipv6Clients is the address from which a server that does not listen on IPv6 sees the clients of an IPv6 port.
	ipv6Clients = netip.MustParseAddr("192.0.2.6")
	guest6      = netip.MustParsePrefix("fd3b:e110:57c2::2/64")
	gateway6    = netip.MustParsePrefix("fd3b:e110:57c2::1/64")
	// privateRange has an address for each VM that is on any private network.
	privateRange = netip.MustParsePrefix("198.18.0.0/15")
)

// RandomPrivateAddress returns an address for a VM on private networks. Being random, it is most likely free on
// another host too.
func RandomPrivateAddress() netip.Addr {
	base := privateRange.Addr().As4()
	return netip.AddrFrom4([4]byte{base[0], base[1] + rand.N[byte](2), rand.N[byte](255), 1 + rand.N[byte](254)})
}

// Guest is how a guest is addressed on the overlay.
type Guest struct {
	// Private is its address if it is on a private network.
	Private netip.Addr
	// External is whether a port is published beyond loopback, and IPv6 whether one is for IPv6. Only then does the guest
	// have a route back to such clients.
	External, IPv6 bool
	Outbound       bool
}

// GuestOf returns the guest of a VM that has that address on any private networks.
func GuestOf(n v1.Network, private netip.Addr) Guest {
	g := Guest{Outbound: n.Outbound}
	for _, p := range n.Publish {
		if a := p.Host().Addr(); !a.IsLoopback() {
			g.External, g.IPv6 = true, g.IPv6 || a.Is6()
		}
	}
	if len(n.Private) > 0 {
		g.Private = private
	}
	return g
}

// Prefix returns the guest's IPv4 address. On a private network it has no neighbours: the supervisor routes to them.
func (g Guest) Prefix() netip.Prefix {
	if g.Private.IsValid() {
		return only(g.Private)
	}
	return soleGuest
}

func (g Guest) addresses() []netip.Addr {
	if g.IPv6 {
		return []netip.Addr{g.Prefix().Addr(), guest6.Addr()}
	}
	return []netip.Addr{g.Prefix().Addr()}
}

func only(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

// Configure gives the guest the overlay, by the runner's link of that name. It is the default route of a guest that has
// peers beyond the host's loopback, since a reply must go back the way that the request came.
func (g Guest) Configure(n *runnerapi.Network, link string) {
	n.Overlay = &runnerapi.Overlay{Link: link, Address: g.Prefix(), AnyPort: g.Private.IsValid()}
	if g != (Guest{}) {
		n.Overlay.Gateway = gateway.Addr()
	}
	if g.IPv6 {
		n.Overlay.Address6, n.Overlay.Gateway6 = guest6, gateway6.Addr()
	}
	switch {
	case g.Private.IsValid():
		n.ResolvConf = new(fmt.Sprintf("nameserver %s\n", gateway.Addr()))
	case g.Outbound:
		n.ResolvConf = new(fmt.Sprintf("nameserver %s\n", passtResolver))
	default:
		n.ResolvConf = new("")
	}
}

// source returns the address from which the guest sees a client. It fails for an address that means something else
// to the guest, since any other would give the client rights that are not its own.
func (g Guest) source(client netip.Addr) (netip.Addr, error) {
	client = client.Unmap()
	if !client.IsValid() || client.IsUnspecified() {
		return client, errors.New("a client has no address")
	} else if client.IsLoopback() {
		return gateway.Addr(), nil
	}
	reserved := []netip.Prefix{gateway, gateway6, guestcmd.GuestAddress, netip.MustParsePrefix("fe80::/10")}
	if g.Private.IsValid() {
		reserved = append(reserved, privateRange)
	}
	for _, r := range reserved {
		if r.Contains(client.WithZone("")) {
			return client, fmt.Errorf("the client %s is in %s, which the guest uses for its own network", client, r.Masked())
		}
	}
	return client, nil
}

// endpoint returns the guest's port at its address of the same version as source.
func (g Guest) endpoint(source netip.Addr, port uint16) netip.AddrPort {
	if source.Is6() {
		return netip.AddrPortFrom(guest6.Addr(), port)
	}
	return netip.AddrPortFrom(g.Prefix().Addr(), port)
}
