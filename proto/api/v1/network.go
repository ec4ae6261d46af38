package v1

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Network connects a VM on one host to its clients, to other VMs and to the outside.
type Network struct {
	// Publish lists the host's ports that lead to the guest. Default: each of guest.ports, on 127.0.0.1 under its own
	// number. An empty list publishes none.
	// +optional
	Publish []Publication `json:"publish,omitzero"`
	// Outbound lets the guest open connections through the host.
	Outbound bool `json:"outbound,omitempty"`
	// Private lists the networks on which the VM reaches other VMs by name.
	Private []PrivateNetwork `json:"private,omitempty"`
}

// Publication is a port of the host that leads to a port of the guest.
type Publication struct {
	// HostIP is an IPv4 or IPv6 address of the host. 0.0.0.0 is every IPv4 address, and :: every IPv6 address.
	// Default: 127.0.0.1.
	HostIP string `json:"hostIP,omitempty"`
	// HostPort is the host's port, or 0 for a free one, which is chosen at each start. Default: the guest's port.
	HostPort *int32 `json:"hostPort,omitempty"`
	// Port is the guest's port.
	Port int32 `json:"port"`
	// Protocol is TCP or UDP. Default: TCP.
	Protocol corev1.Protocol `json:"protocol,omitempty"`
}

// PrivateNetwork is a VM's membership of a network of one host.
type PrivateNetwork struct {
	// Name is the network's. It exists as long as a VM names it.
	Name string `json:"name"`
	// Aliases are names of the VM on this network, beside its own.
	Aliases []string `json:"aliases,omitempty"`
}

// Loopback is the default of Publication.HostIP.
const Loopback = "127.0.0.1"

const maxPublications, maxPrivateNetworks, maxAliases = 512, 16, 32

// Default fills in what a publication leaves out.
func (p *Publication) Default() {
	p.HostIP, p.HostPort = cmp.Or(p.HostIP, Loopback), cmp.Or(p.HostPort, new(p.Port))
	p.Protocol = cmp.Or(p.Protocol, corev1.ProtocolTCP)
}

// Host returns the host's address and port of a valid publication with its defaults.
func (p Publication) Host() netip.AddrPort {
	address, _ := netip.ParseAddr(p.HostIP)
	return netip.AddrPortFrom(address.Unmap(), uint16(*p.HostPort))
}

// SameGuestPort reports whether both lead to the same port of the guest.
func (p Publication) SameGuestPort(o Publication) bool {
	return p.Port == o.Port && p.Protocol == o.Protocol
}

// String returns a text such as 127.0.0.1:15432->5432/tcp.
func (p Publication) String() string {
	return fmt.Sprintf("%s->%d/%s", p.Host(), p.Port, strings.ToLower(string(p.Protocol)))
}

// Overlaps reports whether both need the same port of the host.
func (p Publication) Overlaps(o Publication) bool {
	a, b := p.Host().Addr(), o.Host().Addr()
	return p.Protocol == o.Protocol && *p.HostPort == *o.HostPort && *p.HostPort != 0 && a.Is4() == b.Is4() &&
		(a == b || a.IsUnspecified() || b.IsUnspecified())
}

func (n *Network) validate(p *field.Path) (errs field.ErrorList) {
	switch {
	case len(n.Publish) > maxPublications:
		return field.ErrorList{field.TooMany(p.Child("publish"), len(n.Publish), maxPublications)}
	case len(n.Private) > maxPrivateNetworks:
		return field.ErrorList{field.TooMany(p.Child("private"), len(n.Private), maxPrivateNetworks)}
	}
	var valid []Publication
	for i, published := range n.Publish {
		at := p.Child("publish").Index(i)
		if problems := published.validate(at); problems != nil {
			errs = append(errs, problems...)
			continue
		}
		if other := slices.IndexFunc(valid, published.Overlaps); other >= 0 {
			errs = append(errs, field.Invalid(at, published.String(), "uses the same host port as "+valid[other].String()))
		}
		valid = append(valid, published)
	}
	for i, network := range n.Private {
		at := p.Child("private").Index(i)
		errs = append(errs, network.validate(at)...)
		if slices.ContainsFunc(n.Private[:i], func(o PrivateNetwork) bool { return o.Name == network.Name }) {
			errs = append(errs, field.Duplicate(at.Child("name"), network.Name))
		}
	}
	return errs
}

func (p Publication) validate(at *field.Path) field.ErrorList {
	errs := slices.Concat(between(at.Child("port"), p.Port, 1, 65535),
		between(at.Child("hostPort"), *p.HostPort, 0, 65535),
		oneOf(at.Child("protocol"), p.Protocol, corev1.ProtocolTCP, corev1.ProtocolUDP))
	address, err := netip.ParseAddr(p.HostIP)
	if err != nil || address.Zone() != "" || address.IsMulticast() {
		errs = append(errs, invalid(at.Child("hostIP"), p.HostIP,
			"must be an address of the host, such as 127.0.0.1, 0.0.0.0 or ::, and not a name")...)
	}
	return errs
}

func (n PrivateNetwork) validate(at *field.Path) (errs field.ErrorList) {
	// Compose allows underscores and capitals, and resolvers look such names up.
	check := func(p *field.Path, name string) {
		if len(validation.IsDNS1123Subdomain(strings.ToLower(strings.ReplaceAll(name, "_", "x")))) > 0 {
			errs = append(errs, invalid(p, name, "use letters, digits, '-', '_' and '.', with no '-' or '.' at an end")...)
		}
	}
	check(at.Child("name"), n.Name)
	if len(n.Aliases) > maxAliases {
		return append(errs, field.TooMany(at.Child("aliases"), len(n.Aliases), maxAliases))
	}
	for i, alias := range n.Aliases {
		check(at.Child("aliases").Index(i), alias)
	}
	return errs
}
