package node

import (
	"maps"
	"net/netip"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/controller/internal/lease"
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
		holder, ok := lease.HolderOf(&leases[i])
		address := lease.AddressOf(&leases[i])
		if !ok || !address.IsValid() {
			continue
		}
		profile, known := netpolicy.Decode(leases[i].Annotations[lease.ProfileAnnotation])
		if !known {
			profile, known = profiles[holder.UID]
		}
		if holder.Kind == lease.KindNode {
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
	a := overlay.Access{Nodes: v.nodes, Others: v.calls(&netpolicy.Party{})}
	for _, address := range slices.SortedFunc(maps.Keys(v.pods), netip.Addr.Compare) {
		pod := v.policies.Party(v.pods[address].Namespace, netpolicy.Profile{Labels: v.pods[address].Labels, IP: address}, netip.Addr{})
		a.Pods = join(a.Pods, address, overlay.Group{Calls: v.calls(pod)})
	}
	node := &netpolicy.Party{Profile: netpolicy.Profile{IP: v.self}}
	for _, guest := range v.guests {
		// No policy keeps a node from its own pods.
		a.Node = appendOpen(a.Node, guest.Overlay, guest.Ports, func(port v1.Port) bool { return here[guest.Overlay] || node.MayCall(guest, port) })
		if here[guest.Overlay] {
			a.Guests = join(a.Guests, guest.Overlay, overlay.Group{Calls: v.calls(guest), Answers: v.answers(guest)})
		}
	}
	return a
}

func (v *view) calls(client *netpolicy.Party) (open []netdev.Endpoint) {
	for _, server := range v.guests {
		if v.shared.Meet(client.Namespace, server.Namespace) {
			open = appendOpen(open, server.Overlay, server.Ports, func(port v1.Port) bool { return client.MayCall(server, port) })
		}
	}
	return open
}

func (v *view) answers(server *netpolicy.Party) (open []netdev.Endpoint) {
	for _, client := range v.guests {
		if v.shared.Meet(client.Namespace, server.Namespace) {
			open = appendOpen(open, client.Overlay, server.Ports, func(port v1.Port) bool { return client.MayCall(server, port) })
		}
	}
	return open
}

func appendOpen(open []netdev.Endpoint, address netip.Addr, ports []v1.Port, allowed func(v1.Port) bool) []netdev.Endpoint {
	first := len(open)
	for _, port := range ports {
		// A port may be declared under several names.
		e := netdev.Endpoint{Address: address, UDP: port.Protocol == corev1.ProtocolUDP, Port: uint16(port.Port)}
		if allowed(port) && !slices.Contains(open[first:], e) {
			open = append(open, e)
		}
	}
	return open
}

// join puts a sender in the group that may do the same, so the rules grow with the policies and not with the pods.
func join(groups []overlay.Group, sender netip.Addr, may overlay.Group) []overlay.Group {
	i := slices.IndexFunc(groups, func(g overlay.Group) bool {
		return slices.Equal(g.Calls, may.Calls) && slices.Equal(g.Answers, may.Answers)
	})
	if i < 0 {
		i, groups = len(groups), append(groups, may)
	}
	groups[i].Senders = append(groups[i].Senders, sender)
	return groups
}
