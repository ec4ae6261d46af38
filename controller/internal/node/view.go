package node

import (
	"context"
	"errors"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/ipam"
	"github.com/bellows-vm/bellows/controller/internal/netpolicy"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const vmsPerPage = 200

func (g *guard) readView(ctx context.Context, pods []corev1.Pod, leases []coordinationv1.Lease) (*view, error) {
	var (
		policies   networkingv1.NetworkPolicyList
		namespaces corev1.NamespaceList
		self       corev1.Node
	)
	err := errors.Join(
		g.cache.List(ctx, &policies, client.UnsafeDisableDeepCopy), g.cache.List(ctx, &namespaces,
			client.UnsafeDisableDeepCopy),
		client.IgnoreNotFound(g.cache.Get(ctx, client.ObjectKey{Name: g.node}, &self)), g.readProfiles(ctx, leases))
	if err != nil {
		return nil, err
	}
	v := &view{
		policies: netpolicy.New(policies.Items, namespaces.Items, g.cidr), shared: g.shared,
		self: internalIP(&self), pods: byAddress(pods),
	}
	v.addLeases(leases, g.profiles)
	return v, nil
}

// readProfiles lists the VMs once, if the daemon starts before the controller has put their profiles
// on their leases, as in an upgrade. They would otherwise be cut off until it has.
func (g *guard) readProfiles(ctx context.Context, leases []coordinationv1.Lease) error {
	if g.profiles != nil {
		return g.readNewProfiles(ctx, leases)
	}
	profiles := map[types.UID]netpolicy.Profile{}
	more := slices.ContainsFunc(leases, func(l coordinationv1.Lease) bool {
		holder, _ := ipam.HolderOf(&l)
		return holder.Kind == ipam.KindVirtualMachine && l.Annotations[ipam.ProfileAnnotation] == ""
	})
	for next := ""; more; more = next != "" {
		var page v1.VirtualMachineList
		err := g.live.List(ctx, &page, client.Limit(vmsPerPage), client.Continue(next))
		if err != nil {
			return err
		}
		for i := range page.Items {
			profiles[page.Items[i].UID] = netpolicy.ProfileOf(&page.Items[i], nil)
		}
		next = page.Continue
	}
	g.profiles = profiles
	return nil
}

// readNewProfiles reads the VMs that have come since, for as long as the controller writes no profiles.
func (g *guard) readNewProfiles(ctx context.Context, leases []coordinationv1.Lease) error {
	if slices.ContainsFunc(leases, func(l coordinationv1.Lease) bool {
		return l.Annotations[ipam.ProfileAnnotation] != ""
	}) {
		return nil
	}
	for i := range leases {
		holder, _ := ipam.HolderOf(&leases[i])
		if _, known := g.profiles[holder.UID]; known || holder.Kind != ipam.KindVirtualMachine {
			continue
		}
		var vm v1.VirtualMachine
		err := g.live.Get(ctx, client.ObjectKey{Namespace: holder.Namespace, Name: holder.Name}, &vm)
		if err == nil {
			g.profiles[vm.UID] = netpolicy.ProfileOf(&vm, nil)
		} else if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// trimForPolicy keeps the cache small: every node holds a copy of every Namespace and NetworkPolicy.
func trimForPolicy(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Namespace:
		o.ObjectMeta = metav1.ObjectMeta{Name: o.Name, ResourceVersion: o.ResourceVersion, Labels: o.Labels}
	case *networkingv1.NetworkPolicy:
		o.ObjectMeta = metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, ResourceVersion: o.ResourceVersion}
	}
	return object, nil
}
