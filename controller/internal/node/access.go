package node

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/controller/internal/ipam"
	"github.com/bellows-vm/bellows/controller/internal/netpolicy"
	"github.com/bellows-vm/bellows/controller/internal/overlay"
	"github.com/bellows-vm/bellows/internal/netdev"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// view is what a node knows of those who use the overlay.
type view struct {
	policies *netpolicy.Policies
	shared   overlay.Namespaces
	// self is the node's InternalIP, and pods are its own, by address.
	self netip.Addr
	pods map[netip.Addr]*corev1.Pod
	// nodes and guests are the cluster's, in the order of their addresses.
	nodes  []netip.Addr
	guests []*netpolicy.Party
}

// addLeases takes the profiles, by VM, of the leases that have none. A VM with neither is left out,
// and so can neither call nor be called.
func (v *view) addLeases(leases []coordinationv1.Lease, profiles map[types.UID]netpolicy.Profile) {
	for i := range leases {
		holder, ok := ipam.HolderOf(&leases[i])
		address := ipam.AddressOf(&leases[i])
		if !ok || !address.IsValid() {
			continue
		}
		profile, known := netpolicy.Decode(leases[i].Annotations[ipam.ProfileAnnotation])
		if !known {
			profile, known = profiles[holder.UID]
		}
		if holder.Kind == ipam.KindNode {
			v.nodes = append(v.nodes, address)
		} else if known {
			v.guests = append(v.guests, v.policies.Party(holder.Namespace, profile, address))
		}
	}
	slices.SortFunc(v.nodes, netip.Addr.Compare)
	slices.SortFunc(v.guests, func(a, b *netpolicy.Party) int { return a.Overlay.Compare(b.Overlay) })
}

// access takes the node's runner pods.
func (v *view) access(ports map[string]overlay.Port) overlay.Access {
	here := map[netip.Addr]bool{}
	for _, port := range ports {
		here[port.Address] = true
	}
	l := lister{view: v, keepCalls: overlay.Once(itself[netdev.Endpoint]), keepClients: overlay.Once(itself[netip.Addr])}
	a := overlay.Access{Nodes: v.nodes, Others: l.calls(&netpolicy.Party{})}
	for _, address := range slices.SortedFunc(maps.Keys(v.pods), netip.Addr.Compare) {
		pod := v.policies.Party(v.pods[address].Namespace,
			netpolicy.Profile{Labels: v.pods[address].Labels, IP: address}, netip.Addr{})
		a.Pods = join(a.Pods, address, overlay.Group{Calls: l.calls(pod)})
	}
	node := &netpolicy.Party{Profile: netpolicy.Profile{IP: v.self}}
	for _, guest := range v.guests {
		// No policy keeps a node from its own pods.
		a.Node = appendOpen(a.Node, guest, func(port v1.Port) bool {
			return here[guest.Overlay] || node.MayCall(guest, port)
		})
		if here[guest.Overlay] {
			a.Guests = join(a.Guests, guest.Overlay, overlay.Group{Calls: l.calls(guest), Serves: l.services(guest)})
		}
	}
	return a
}

// lister keeps one copy of lists that are equal, as most are. Each may name a whole fleet.
type lister struct {
	*view
	open        []netdev.Endpoint
	clients     []netip.Addr
	keepCalls   func([]netdev.Endpoint) []netdev.Endpoint
	keepClients func([]netip.Addr) []netip.Addr
}

func itself[T any](list []T) []T { return list }

func (l *lister) calls(client *netpolicy.Party) []netdev.Endpoint {
	l.open = l.open[:0]
	for _, server := range l.guests {
		if l.shared.Meet(client.Namespace, server.Namespace) {
			l.open = appendOpen(l.open, server, func(port v1.Port) bool { return client.MayCall(server, port) })
		}
	}
	return l.keepCalls(l.open)
}

func (l *lister) services(server *netpolicy.Party) (services []overlay.Service) {
	for _, port := range server.Ports {
		l.clients = l.clients[:0]
		for _, client := range l.guests {
			if l.shared.Meet(client.Namespace, server.Namespace) && client.MayCall(server, port) {
				l.clients = append(l.clients, client.Overlay)
			}
		}
		services = append(services, overlay.Service{
			UDP: port.Protocol == corev1.ProtocolUDP, Port: uint16(port.Port), Clients: l.keepClients(l.clients),
		})
	}
	return services
}

func appendOpen(open []netdev.Endpoint, server *netpolicy.Party, allowed func(v1.Port) bool) []netdev.Endpoint {
	first := len(open)
	for _, port := range server.Ports {
		// A port may be declared under several names.
		e := netdev.Endpoint{Address: server.Overlay, UDP: port.Protocol == corev1.ProtocolUDP, Port: uint16(port.Port)}
		if allowed(port) && !slices.Contains(open[first:], e) {
			open = append(open, e)
		}
	}
	return open
}

// join puts a sender in the group that may do the same, so the rules grow with the policies and not with the pods.
func join(groups []overlay.Group, sender netip.Addr, may overlay.Group) []overlay.Group {
	i := slices.IndexFunc(groups, func(g overlay.Group) bool {
		return reflect.DeepEqual(g.Calls, may.Calls) && reflect.DeepEqual(g.Serves, may.Serves)
	})
	if i < 0 {
		i, groups = len(groups), append(groups, may)
	}
	groups[i].Senders = append(groups[i].Senders, sender)
	return groups
}
