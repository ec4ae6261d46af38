// Package netpolicy evaluates a cluster's NetworkPolicies for the overlay, whose traffic the CNI does not see as a
// pod's. A VM is treated as its pod. It does no I/O, and denies whatever it cannot evaluate.
package netpolicy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Policies are all of a cluster's.
type Policies struct {
	byScope    map[scope][]policy
	namespaces map[string]labels.Set
	overlay    netip.Prefix
}

// scope indexes a policy by its namespace and one of the labels that it requires, if any. In a namespace with one
// policy for each VM, that avoids matching every policy against every VM.
type scope struct{ namespace, key, value string }

type policy struct {
	selects         labels.Selector
	ingress, egress restriction
}

// restriction is the rules for one direction. Unless it isolates, everything is allowed.
type restriction struct {
	isolates bool
	rules    []rule
}

// rule allows everyone if it has no peers, and every port if it has no ports.
type rule struct {
	peers []func(*Peer) bool
	ports []networkingv1.NetworkPolicyPort
	// blocks are those of the peers that are an ipBlock.
	blocks []*networkingv1.IPBlock
}

// New needs the overlay's range, since an ipBlock inside that range selects VMs.
func New(policies []networkingv1.NetworkPolicy, namespaces []corev1.Namespace, overlay netip.Prefix) *Policies {
	all := &Policies{byScope: map[scope][]policy{}, namespaces: map[string]labels.Set{}, overlay: overlay}
	for i := range namespaces {
		all.namespaces[namespaces[i].Name] = namespaces[i].Labels
	}
	for i := range policies {
		if Derived(&policies[i]) {
			continue
		}
		in := scope{namespace: policies[i].Namespace}
		for key, value := range policies[i].Spec.PodSelector.MatchLabels {
			in.key, in.value = key, value
		}
		all.byScope[in] = append(all.byScope[in], all.parse(&policies[i]))
	}
	return all
}

func (all *Policies) parse(source *networkingv1.NetworkPolicy) policy {
	newRule := func(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) rule {
		r := rule{ports: ports}
		for _, peer := range peers {
			if peer.IPBlock != nil {
				r.peers, r.blocks = append(r.peers, inBlock(peer.IPBlock, all.overlay)), append(r.blocks, peer.IPBlock)
			} else {
				r.peers = append(r.peers, all.selected(peer, source.Namespace))
			}
		}
		return r
	}
	spec := &source.Spec
	p := policy{selects: selector(&spec.PodSelector, labels.Everything())}
	p.ingress.isolates = slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeIngress)
	p.egress.isolates = slices.Contains(spec.PolicyTypes, networkingv1.PolicyTypeEgress)
	for _, r := range spec.Ingress {
		p.ingress.rules = append(p.ingress.rules, newRule(r.From, r.Ports))
	}
	for _, r := range spec.Egress {
		p.egress.rules = append(p.egress.rules, newRule(r.To, r.Ports))
	}
	return p
}

func selector(s *metav1.LabelSelector, ifInvalid labels.Selector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(s)
	if err != nil {
		return ifInvalid
	}
	return parsed
}

func (all *Policies) selected(peer networkingv1.NetworkPolicyPeer, home string) func(*Peer) bool {
	// A peer with neither selector is of a kind that this release does not know.
	if peer.PodSelector == nil && peer.NamespaceSelector == nil {
		return func(*Peer) bool { return false }
	}
	pods := selector(cmp.Or(peer.PodSelector, &metav1.LabelSelector{}), labels.Nothing())
	if peer.NamespaceSelector == nil {
		return func(p *Peer) bool { return p.Namespace == home && pods.Matches(labels.Set(p.Labels)) }
	}
	namespaces := selector(peer.NamespaceSelector, labels.Nothing())
	return func(p *Peer) bool {
		its, known := all.namespaces[p.Namespace]
		return known && namespaces.Matches(its) && pods.Matches(labels.Set(p.Labels))
	}
}

// inBlock matches a VM's overlay address only for a block inside the overlay. Otherwise a block for everything
// except the pod range would include the VMs.
func inBlock(block *networkingv1.IPBlock, overlay netip.Prefix) func(*Peer) bool {
	cidr, _ := netip.ParsePrefix(block.CIDR)
	var except []netip.Prefix
	for _, text := range block.Except {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return func(*Peer) bool { return false }
		}
		except = append(except, prefix)
	}
	namesVMs := cidr.Bits() >= overlay.Bits() && overlay.Contains(cidr.Addr())
	return func(p *Peer) bool {
		excepted := slices.ContainsFunc(except, func(e netip.Prefix) bool {
			return p.in(e) || e.Contains(p.Overlay)
		})
		return !excepted && (p.in(cidr) || namesVMs && cidr.Contains(p.Overlay))
	}
}

// Peer is one end of a connection.
type Peer struct {
	// Namespace is empty for what is neither a pod nor a VM.
	Namespace string
	Profile
	// Overlay is a VM's address there.
	Overlay netip.Addr
	// Range is set, and nothing else, for clients outside the cluster.
	Range netip.Prefix

	ingress, egress restriction
}

func (p *Peer) in(block netip.Prefix) bool {
	return block.Contains(p.IP) || block.Contains(p.Range.Addr()) && block.Bits() <= p.Range.Bits()
}

// Peer returns a peer that is subject to the policies that select it.
func (all *Policies) Peer(namespace string, profile Profile, overlay netip.Addr) *Peer {
	party := &Peer{Namespace: namespace, Profile: profile, Overlay: overlay}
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

// MayConnect reports whether p may open a connection to a port of server.
func (p *Peer) MayConnect(server *Peer, port v1.Port) bool {
	return p.egress.allows(server, port) && server.ingress.allows(p, port)
}

func (r restriction) allows(peer *Peer, port v1.Port) bool {
	return !r.isolates || slices.ContainsFunc(r.rules, func(r rule) bool {
		return (len(r.ports) == 0 ||
			slices.ContainsFunc(r.ports, func(p networkingv1.NetworkPolicyPort) bool { return covers(p, port) })) &&
			(len(r.peers) == 0 || slices.ContainsFunc(r.peers, func(matches func(*Peer) bool) bool { return matches(peer) }))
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

// Profile is what a policy can select on: a pod's labels, address and ports. A VM has those of its pod.
type Profile struct {
	Labels map[string]string `json:"labels,omitempty"`
	IP     netip.Addr        `json:"ip,omitzero"`
	// Ports are those that a VM has open on the overlay.
	Ports []v1.Port `json:"ports,omitempty"`
	// ServicePorts are those of Ports that a VM's Service opens to all namespaces, and if it is External, to
	// clients outside the cluster.
	ServicePorts []v1.Port `json:"servicePorts,omitempty"`
	External     bool      `json:"external,omitempty"`
}

// ProfileOf returns a VM's profile. pod may be nil.
func ProfileOf(vm *v1.VirtualMachine, pod *corev1.Pod) Profile {
	// The webhook has refused an annotation that does not parse.
	more, _ := ParsePorts(vm.Annotations[v1.OverlayPortsAnnotation])
	p := Profile{Labels: map[string]string{}, Ports: slices.Concat(vm.Spec.Guest.Ports, more)}
	p.IP, _ = netip.ParseAddr(vm.Status.PodIP)
	if vm.Spec.Service != nil && vm.Status.DNSName != "" {
		p.ServicePorts, p.External = vm.Spec.Guest.Ports, vm.Spec.Service.External()
	}
	if pod != nil {
		p.Labels = pod.Labels
		return p
	}
	maps.Copy(p.Labels, vm.Labels)
	p.Labels[runnerpod.NameLabel], p.Labels[runnerpod.RunnerLabel] = vm.Name, vm.Name
	return p
}

// Encode returns the text that Decode reads.
func (p Profile) Encode() string {
	data, _ := json.Marshal(p) // These types cannot fail.
	return string(data)
}

// Decode returns false if text is not an encoded Profile.
func Decode(text string) (p Profile, ok bool) {
	err := json.Unmarshal([]byte(text), &p)
	return p, err == nil
}

// ParsePorts reads the value of v1.OverlayPortsAnnotation.
func ParsePorts(list string) (ports []v1.Port, err error) {
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		digits, udp := strings.CutSuffix(item, "/UDP")
		port := v1.Port{Protocol: corev1.ProtocolUDP}
		if !udp {
			digits, port.Protocol = strings.TrimSuffix(item, "/TCP"), corev1.ProtocolTCP
		}
		number, err := strconv.ParseUint(digits, 10, 16)
		if err != nil || number == 0 {
			return nil, fmt.Errorf("%q is not a port from 1 to 65535, such as 6432 or 8125/UDP", item)
		}
		port.Port = int32(number)
		ports = append(ports, port)
	}
	return ports, nil
}
