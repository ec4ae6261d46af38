// Package netpolicy says what a cluster's NetworkPolicies allow on the overlay, whose traffic
// the CNI does not see as a pod's. A VM stands for its pod. All of it is pure, and what cannot be
// told is refused.
package netpolicy

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Policies are all of a cluster's.
type Policies struct {
	byScope    map[scope][]policy
	namespaces map[string]labels.Set
}

// scope is a policy's namespace and one of the labels that it requires, if any. It spares a
// namespace that has a policy for each VM the matching of every pair.
type scope struct{ namespace, key, value string }

type policy struct {
	selects         labels.Selector
	ingress, egress restriction
}

// restriction is what holds for one direction. Unless it isolates, everything is allowed.
type restriction struct {
	isolates bool
	rules    []rule
}

// rule allows everyone if it has no peers, and every port if it has no ports.
type rule struct {
	peers []func(*Party) bool
	ports []networkingv1.NetworkPolicyPort
}

// New takes the overlay's range too, since an ipBlock inside it names VMs.
func New(policies []networkingv1.NetworkPolicy, namespaces []corev1.Namespace, overlay netip.Prefix) *Policies {
	all := &Policies{byScope: map[scope][]policy{}, namespaces: map[string]labels.Set{}}
	for i := range namespaces {
		all.namespaces[namespaces[i].Name] = namespaces[i].Labels
	}
	for i := range policies {
		namespace, spec := policies[i].Namespace, &policies[i].Spec
		newRule := func(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) rule {
			r := rule{ports: ports}
			for _, peer := range peers {
				if peer.IPBlock != nil {
					r.peers = append(r.peers, inBlock(peer.IPBlock, overlay))
				} else {
					r.peers = append(r.peers, all.selected(peer, namespace))
				}
			}
			return r
		}
		p := policy{selects: selector(&spec.PodSelector, labels.Everything())}
		p.ingress.isolates = slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeIngress)
		p.egress.isolates = slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeEgress)
		for _, r := range spec.Ingress {
			p.ingress.rules = append(p.ingress.rules, newRule(r.From, r.Ports))
		}
		for _, r := range spec.Egress {
			p.egress.rules = append(p.egress.rules, newRule(r.To, r.Ports))
		}
		in := scope{namespace: namespace}
		for key, value := range spec.PodSelector.MatchLabels {
			in.key, in.value = key, value
		}
		all.byScope[in] = append(all.byScope[in], p)
	}
	return all
}

func selector(s *metav1.LabelSelector, ifInvalid labels.Selector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(s)
	if err != nil {
		return ifInvalid
	}
	return parsed
}

func (all *Policies) selected(peer networkingv1.NetworkPolicyPeer, home string) func(*Party) bool {
	// A peer with neither selector is of a kind that this release does not know.
	if peer.PodSelector == nil && peer.NamespaceSelector == nil {
		return func(*Party) bool { return false }
	}
	pods := selector(cmp.Or(peer.PodSelector, &metav1.LabelSelector{}), labels.Nothing())
	if peer.NamespaceSelector == nil {
		return func(p *Party) bool { return p.Namespace == home && pods.Matches(labels.Set(p.Labels)) }
	}
	namespaces := selector(peer.NamespaceSelector, labels.Nothing())
	return func(p *Party) bool {
		its, known := all.namespaces[p.Namespace]
		return known && namespaces.Matches(its) && pods.Matches(labels.Set(p.Labels))
	}
}

// inBlock goes by a VM's overlay address only for a block inside the overlay. Otherwise one for
// everything but the pods' range would take in the VMs.
func inBlock(block *networkingv1.IPBlock, overlay netip.Prefix) func(*Party) bool {
	cidr, _ := netip.ParsePrefix(block.CIDR)
	var except []netip.Prefix
	for _, text := range block.Except {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return func(*Party) bool { return false }
		}
		except = append(except, prefix)
	}
	namesVMs := cidr.Bits() >= overlay.Bits() && overlay.Contains(cidr.Addr())
	return func(p *Party) bool {
		excepted := slices.ContainsFunc(except, func(e netip.Prefix) bool {
			return e.Contains(p.IP) || e.Contains(p.Overlay)
		})
		return !excepted && (cidr.Contains(p.IP) || namesVMs && cidr.Contains(p.Overlay))
	}
}

// Party is one end of a connection.
type Party struct {
	// Namespace is empty for what is neither a pod nor a VM.
	Namespace string
	Profile
	// Overlay is a VM's address there.
	Overlay netip.Addr

	ingress, egress restriction
}

// Party returns one that is subject to the policies that select it.
func (all *Policies) Party(namespace string, profile Profile, overlay netip.Addr) *Party {
	party := &Party{Namespace: namespace, Profile: profile, Overlay: overlay}
	candidates := slices.Clone(all.byScope[scope{namespace: namespace}])
	for key, value := range profile.Labels {
		candidates = append(candidates, all.byScope[scope{namespace, key, value}]...)
	}
	for _, p := range candidates {
		if p.selects.Matches(labels.Set(profile.Labels)) {
			party.ingress.add(p.ingress)
			party.egress.add(p.egress)
		}
	}
	return party
}

func (r *restriction) add(other restriction) {
	if other.isolates {
		r.isolates, r.rules = true, append(r.rules, other.rules...)
	}
}

// MayCall reports whether a party may open a connection to one of another's ports.
func (p *Party) MayCall(server *Party, port v1.Port) bool {
	return p.egress.allows(server, port) && server.ingress.allows(p, port)
}

func (r restriction) allows(peer *Party, port v1.Port) bool {
	return !r.isolates || slices.ContainsFunc(r.rules, func(r rule) bool {
		return (len(r.ports) == 0 ||
			slices.ContainsFunc(r.ports, func(p networkingv1.NetworkPolicyPort) bool { return covers(p, port) })) &&
			(len(r.peers) == 0 || slices.ContainsFunc(r.peers, func(matches func(*Party) bool) bool { return matches(peer) }))
	})
}

func covers(allowed networkingv1.NetworkPolicyPort, port v1.Port) bool {
	protocol := corev1.ProtocolTCP
	if allowed.Protocol != nil {
		protocol = *allowed.Protocol
	}
	switch {
	case protocol != cmp.Or(port.Protocol, corev1.ProtocolTCP):
		return false
	case allowed.Port == nil:
		return true
	case allowed.Port.Type == intstr.String:
		return port.Name == allowed.Port.StrVal
	case allowed.EndPort != nil:
		return allowed.Port.IntVal <= port.Port && port.Port <= *allowed.EndPort
	default:
		return allowed.Port.IntVal == port.Port
	}
}
