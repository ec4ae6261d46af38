package reconcile

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// holdsClaims reports whether a VM has a pod, is about to make one, or is between two.
func holdsClaims(vm *v1.VirtualMachine) bool {
	s := vm.Status
	return (s.PodName != "" || s.Backoff != nil) && !s.Phase.Ended()
}

// goesFirst breaks the tie between two VMs that have named their first pods at the same time.
func goesFirst(vm, other *v1.VirtualMachine) bool {
	return other.Status.Node == "" && other.Status.Backoff == nil &&
		cmp.Or(vm.CreationTimestamp.Compare(other.CreationTimestamp.Time), cmp.Compare(vm.Name, other.Name)) < 0
}

// claimsFree reports whether the VM may have its claims, and otherwise leaves it waiting.
//
// It is asked again after the name of the VM's pod is stored, and reads from the API server.
// So of two VMs that want a claim, at least one sees the other.
func (p *pass) claimsFree(ctx context.Context) (bool, error) {
	if why := p.claims.Missing(); why != nil {
		p.pending(why.Reason, why.Message)
		return false, nil
	}
	for _, c := range p.claims {
		other, err := p.rivalVM(ctx, c)
		if err != nil {
			return false, err
		} else if other != nil {
			if !goesFirst(p.vm, other) {
				p.dropPod()
			}
			p.pending("ClaimInUse", fmt.Sprintf("claim %s of disk %s is in use by VM %s", c.Name, c.Disk, other.Name))
			return false, nil
		}
		// A pod outlasts its VM, so pods are read second.
		if old, err := p.rivalPod(ctx, c); err != nil {
			return false, err
		} else if old != nil {
			p.pending("ClaimInUse", fmt.Sprintf("claim %s of disk %s is in pod %s on node %s, which is not known to have ended",
				c.Name, c.Disk, old.Name, old.Spec.NodeName))
			return false, nil
		}
	}
	return true, nil
}

// rivalVM finds its candidates in the cache, which has every VM that has been reconciled.
func (p *pass) rivalVM(ctx context.Context, c pod.Claim) (*v1.VirtualMachine, error) {
	vms, err := p.vmsWithClaim(ctx, p.key.Namespace, c.Name)
	if err != nil {
		return nil, err
	}
	for i := range vms {
		if vms[i].Name == p.vm.Name || !pod.ClaimsOf(&vms[i]).Excludes(c) {
			continue
		}
		live := &v1.VirtualMachine{}
		if err := p.Live.Get(ctx, client.ObjectKeyFromObject(&vms[i]), live); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if holdsClaims(live) && pod.ClaimsOf(live).Excludes(c) {
			return live, nil
		}
	}
	return nil, nil
}

func (p *pass) rivalPod(ctx context.Context, c pod.Claim) (*corev1.Pod, error) {
	var pods corev1.PodList
	err := p.Live.List(ctx, &pods, client.InNamespace(p.key.Namespace), client.HasLabels{c.Label()})
	for i := range pods.Items {
		if o := &pods.Items[i]; pod.MayRun(o) && pod.ClaimsIn(o).Excludes(c) {
			return o, nil
		}
	}
	return nil, err
}

// releasePods lets those pods be removed that no longer have their claims open, or never will.
func (p *pass) releasePods(ctx context.Context) error {
	for i := range p.pods {
		o := &p.pods[i]
		if _, ended := pod.Final(o); !ended && (o.DeletionTimestamp == nil || pod.MayRun(o)) {
			continue
		}
		if released := o.DeepCopy(); controllerutil.RemoveFinalizer(released, pod.ClaimsFinalizer) {
			if err := p.Client.Patch(ctx, released, client.StrategicMergeFrom(o)); refused(err) {
				// A pod that stays is no reason to neglect the VM.
				p.emit(o, event{corev1.EventTypeWarning, "FinalizerRefused", err.Error()})
				p.lookAgainAt(p.now.Add(retryRefused))
			} else if client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}
