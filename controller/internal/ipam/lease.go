// Package ipam hands out the overlay's addresses. Each is a Lease object named after the
// address, so the API server keeps them unique, whoever asks and however stale their cache.
// An address is released by deleting its Lease.
package ipam

import (
	"net/netip"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Label is on every address lease. Its value is the holder's UID.
const Label = "vm.neon.tech/address-of"

// ProfileAnnotation has the netpolicy.Profile of the VM that holds an address. Every node watches
// the leases, and so need not watch every VM.
const ProfileAnnotation = "vm.neon.tech/profile"

// The kinds of holder.
const (
	KindVirtualMachine = "VirtualMachine"
	KindNode           = "Node"
)

// These are annotations because a name can be too long for a label.
const (
	kindAnnotation      = "vm.neon.tech/holder-kind"
	namespaceAnnotation = "vm.neon.tech/holder-namespace"
	nameAnnotation      = "vm.neon.tech/holder-name"
)

const namePrefix = "overlay-"

// Holder is the object that an address belongs to.
type Holder struct {
	Kind, Namespace, Name string
	UID                   types.UID
}

// HolderOf returns whose address a Lease is. It is false for a Lease that is no address.
func HolderOf(l *coordinationv1.Lease) (Holder, bool) {
	h := Holder{
		Kind:      l.Annotations[kindAnnotation],
		Namespace: l.Annotations[namespaceAnnotation],
		Name:      l.Annotations[nameAnnotation],
		UID:       types.UID(l.Labels[Label]),
	}
	if !h.complete() {
		return Holder{}, false
	}
	return h, true
}

// AddressOf returns the address that a Lease stands for, or the zero Addr.
func AddressOf(l *coordinationv1.Lease) netip.Addr {
	address, _ := netip.ParseAddr(strings.TrimPrefix(l.Name, namePrefix))
	return address
}

func (h Holder) complete() bool { return h.Kind != "" && h.Name != "" && h.UID != "" }

// String is the holder as `kubectl get leases` shows it.
func (h Holder) String() string {
	if h.Namespace == "" {
		return h.Kind + "/" + h.Name
	}
	return h.Kind + "/" + h.Namespace + "/" + h.Name
}

func newLease(namespace string, address netip.Addr, h Holder) *coordinationv1.Lease {
	l := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   namespace,
			Name:        namePrefix + address.String(),
			Labels:      map[string]string{Label: string(h.UID)},
			Annotations: map[string]string{kindAnnotation: h.Kind, namespaceAnnotation: h.Namespace, nameAnnotation: h.Name},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: new(h.String())},
	}
	// A VM cannot own its lease: owner references do not cross namespaces.
	if h.Kind == KindNode {
		l.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: KindNode, Name: h.Name, UID: h.UID}}
	}
	return l
}
