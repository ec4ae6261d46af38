package compose

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// checkNetwork accepts an external network too, as a network exists whenever a VM names it.
func checkNetwork(p place, n types.NetworkConfig) {
	_, _, _, _ = take(&n.Name), take(&n.Internal), take(&n.External), take(&n.Attachable)
	takeIf(&n.Driver, "bridge")
	if valueOf(n.EnableIPv4) {
		n.EnableIPv4 = nil
	}
	if !valueOf(n.EnableIPv6) {
		n.EnableIPv6 = nil
	}
	p.refuseRest(n)
}

func (s *service) networks() {
	takeIf(&s.NetworkMode, "none")
	n := &s.vm.Spec.Network
	for key, section := range sorted(take(&s.Networks)) {
		network, rest := s.project.Networks[key], valueOf(section)
		aliases := append([]string{s.Name}, take(&rest.Aliases)...)
		if s.ContainerName != "" && s.ContainerName != s.vm.Name {
			aliases = append(aliases, s.ContainerName)
		}
		n.Private = append(n.Private, v1.PrivateNetwork{Name: network.Name, Aliases: aliases})
		n.Outbound = n.Outbound || !network.Internal
		s.at("networks").at(key).refuseRest(rest)
	}
}

func (s *service) ports() {
	n := &s.vm.Spec.Network
	// Without a list, the exposed ports would be published.
	n.Publish = []v1.Publication{}
	for i, port := range take(&s.Ports) {
		p, published := s.at("ports").index(i), take(&port.Published)
		number, err := strconv.ParseUint(cmp.Or(published, "0"), 10, 16)
		if err != nil {
			p.refuse("%q is not one port of the host: give one, or none for any that is free", published)
		}
		if port.HostIP == "" && !slices.Contains(s.loopback, s.Name) {
			s.loopback = append(s.loopback, s.Name)
		}
		guest := s.open(int32(take(&port.Target)), take(&port.Protocol))
		n.Publish = append(n.Publish, v1.Publication{
			HostIP: take(&port.HostIP), HostPort: new(int32(number)), Port: guest.Port, Protocol: guest.Protocol,
		})
		// The names are only for readers, and on one host the modes are the same.
		_, _ = take(&port.Name), take(&port.AppProtocol)
		takeIf(&port.Mode, "ingress", "host")
		p.refuseRest(port)
	}
	for i, text := range take(&s.Expose) {
		const longestRange = 512
		numbers, protocol, _ := strings.Cut(text, "/")
		first, last, _ := strings.Cut(numbers, "-")
		from, err1 := strconv.ParseUint(first, 10, 16)
		to, err2 := strconv.ParseUint(cmp.Or(last, first), 10, 16)
		if err1 != nil || err2 != nil || to < from || to-from >= longestRange {
			s.at("expose").index(i).refuse("%q is not a port, or a range of at most %d", text, longestRange)
			continue
		}
		for number := from; number <= to; number++ {
			s.open(int32(number), protocol)
		}
	}
}

// open adds a port to the guest's.
func (s *service) open(number int32, protocol string) v1.Port {
	g, port := &s.vm.Spec.Guest, v1.Port{Port: number, Protocol: corev1.Protocol(strings.ToUpper(cmp.Or(protocol, "tcp")))}
	if !slices.Contains(g.Ports, port) {
		g.Ports = append(g.Ports, port)
	}
	return port
}
