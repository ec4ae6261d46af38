package reconcile

import (
	"cmp"
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// byClaim indexes a VM by the names of its claims.
const byClaim = "claim"

// claimNames returns the claims that a VM or a pod names, or a claim's own name.
func claimNames(o client.Object) (names []string) {
	claims := pod.Claims{{Name: o.GetName()}}
	switch o := o.(type) {
	case *v1.VirtualMachine:
		claims = pod.ClaimsOf(o)
	case *corev1.Pod:
		claims = pod.ClaimsIn(o)
	}
	for _, c := range claims {
		names = append(names, c.Name)
	}
	return names
}

// TrimClaim leaves what the reconciler reads of a claim, since the cache has all of the cluster's.
func TrimClaim(o any) (any, error) {
	if c, ok := o.(*corev1.PersistentVolumeClaim); ok {
		c.ObjectMeta = metav1.ObjectMeta{
			Namespace: c.Namespace, Name: c.Name, UID: c.UID, ResourceVersion: c.ResourceVersion,
			DeletionTimestamp: c.DeletionTimestamp,
		}
		c.Spec = corev1.PersistentVolumeClaimSpec{VolumeMode: c.Spec.VolumeMode, Resources: c.Spec.Resources}
		c.Status = corev1.PersistentVolumeClaimStatus{
			Phase: c.Status.Phase, AccessModes: c.Status.AccessModes, Capacity: c.Status.Capacity,
		}
	}
	return o, nil
}

func (r *Reconciler) vmsWithClaim(ctx context.Context, namespace, claim string) ([]v1.VirtualMachine, error) {
	var vms v1.VirtualMachineList
	err := r.Client.List(ctx, &vms, client.InNamespace(namespace), client.MatchingFields{byClaim: claim})
	return vms.Items, err
}

// claimants returns the VMs that a change to a claim concerns, or those that may be waiting
// for a VM or a pod to give one up.
func (r *Reconciler) claimants(ctx context.Context, o client.Object) (requests []ctrl.Request) {
	_, isClaim := o.(*corev1.PersistentVolumeClaim)
	for _, name := range claimNames(o) {
		vms, err := r.vmsWithClaim(ctx, o.GetNamespace(), name)
		if err != nil {
			ctrl.Log.Error(err, "cannot find the VMs of a claim", "claim", name)
		}
		for i := range vms {
			if isClaim || !vms[i].Status.Phase.Live() {
				requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&vms[i])})
			}
		}
	}
	return requests
}

func (p *pass) loadClaims(ctx context.Context) error {
	p.claims = pod.ClaimsOf(p.vm)
	for i, c := range p.claims {
		o := &corev1.PersistentVolumeClaim{}
		if err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.key.Namespace, Name: c.Name}, o); err == nil {
			p.claims[i].Object = o
		} else if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// unmovable returns why the VM cannot go to another node, if it cannot.
func (p *pass) unmovable() *runnerapi.Problem {
	if p.vm.Status.Phase.Ended() {
		return nil
	}
	return p.claims.Unshared(false)
}

// mayStay reports whether a migration is content with the node that the VM is on.
func mayStay(m *v1.VirtualMachineMigrationSpec, node string) bool {
	return !*m.PreventMigrationToSameHost && m.NodeAffinity == nil &&
		(len(m.NodeSelector) == 0 || maps.Equal(m.NodeSelector, map[string]string{corev1.LabelHostname: node}))
}

// obstacle returns what keeps one of the VM's pods from starting, if anything does.
func (p *pass) obstacle(o *corev1.Pod) *runnerapi.Problem {
	if unbound := p.claims.Unbound(); unbound != nil && o.Spec.NodeName == "" {
		if why := pod.Obstacle(o); why != nil {
			unbound.Message += "; " + why.Message
		}
		return unbound
	}
	return cmp.Or(p.explainUnscheduled(o, pod.Obstacle(o)), pod.MountFailure(o, p.mountFailures))
}
