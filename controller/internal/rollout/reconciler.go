package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/kube"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// maxWriting bounds a pass, so that a revert does not wait behind the first writes to a large fleet.
const maxWriting = 2 * time.Second

// Reconciler reconciles the policies of one namespace at a time.
type Reconciler struct {
	// Client reads from the cache.
	Client client.Client
	Events events.EventRecorder

	// written holds, by namespace, the versions that the cache may not show yet. A pass that
	// missed one of those writes would spend the budget twice. There is one worker, so no lock.
	written map[string]map[types.UID]string
}

// Reconcile makes one pass over a namespace.
func (r *Reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	n, err := r.load(ctx, request.Namespace)
	if err != nil {
		return ctrl.Result{}, err
	}
	if r.behind(request.Namespace, n) {
		return ctrl.Result{RequeueAfter: gather}, nil
	}
	delete(r.written, request.Namespace)
	p := decide(n, time.Now())
	switch err := r.write(ctx, p); {
	case err != nil:
		return ctrl.Result{}, err
	case len(p.policies)+len(p.vms) > 0:
		// That pass makes up for any write that was left out.
		return ctrl.Result{RequeueAfter: gather}, nil
	case p.again.IsZero():
		return ctrl.Result{}, nil
	default:
		return ctrl.Result{RequeueAfter: max(time.Until(p.again), gather)}, nil
	}
}

func (r *Reconciler) load(ctx context.Context, name string) (namespace, error) {
	var (
		policies        v1.ScalingPolicyList
		vms             v1.VirtualMachineList
		recommendations v1.ScalingRecommendationList
	)
	if err := errors.Join(r.list(ctx, name, &policies), r.list(ctx, name, &vms)); err != nil {
		return namespace{}, err
	}
	if slices.ContainsFunc(policies.Items, usesRecommendations) {
		if err := r.list(ctx, name, &recommendations); err != nil {
			return namespace{}, err
		}
	}
	n := namespace{policies.Items, vms.Items, make(map[string]*v1.RecommendedSizes, len(recommendations.Items))}
	for i := range recommendations.Items {
		n.recommended[recommendations.Items[i].Name] = recommendations.Items[i].Recommended
	}
	return n, nil
}

func usesRecommendations(p v1.ScalingPolicy) bool { return p.Spec.Mode == v1.ModeOneShot }

func (r *Reconciler) list(ctx context.Context, namespace string, into client.ObjectList) error {
	if err := r.Client.List(ctx, into, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("read the %T of namespace %s: %w", into, namespace, err)
	}
	return nil
}

func (r *Reconciler) behind(name string, n namespace) bool {
	old := func(o *metav1.ObjectMeta) bool {
		version, written := r.written[name][o.UID]
		if !written {
			return false
		}
		order, err := resourceversion.CompareResourceVersion(o.ResourceVersion, version)
		return err == nil && order < 0
	}
	return slices.ContainsFunc(n.policies, func(p v1.ScalingPolicy) bool { return old(&p.ObjectMeta) }) ||
		slices.ContainsFunc(n.vms, func(vm v1.VirtualMachine) bool { return old(&vm.ObjectMeta) })
}

func (r *Reconciler) write(ctx context.Context, p plan) (failed error) {
	for _, w := range p.policies {
		before := &v1.ScalingPolicy{ObjectMeta: identity(w.policy), Status: w.policy.Status}
		after := &v1.ScalingPolicy{ObjectMeta: identity(w.policy), Status: w.status}
		if w.policy.Status == (v1.ScalingPolicyStatus{}) {
			before.Status.Selected, before.Status.Applied = -1, -1 // So that a count of 0 is written too.
		}
		if done, err := r.patch(ctx, before, after, w.event); !done {
			return err
		}
	}
	deadline := time.Now().Add(maxWriting)
	for _, w := range p.vms {
		before := &v1.VirtualMachine{ObjectMeta: identity(w.vm), Status: v1.VirtualMachineStatus{Policy: w.vm.Status.Policy}}
		after := &v1.VirtualMachine{ObjectMeta: identity(w.vm), Status: v1.VirtualMachineStatus{Policy: w.applied.DeepCopy()}}
		if _, err := r.patch(ctx, before, after, w.event); failed == nil {
			failed = err
		}
		if time.Now().After(deadline) {
			break
		}
	}
	return failed
}

func identity(o client.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID(), ResourceVersion: o.GetResourceVersion(),
	}
}

// patch writes nothing, and does not fail, if the object is no longer the one that was decided on.
func (r *Reconciler) patch(ctx context.Context, before, after client.Object, e event) (done bool, err error) {
	err = r.Client.Status().Patch(ctx, after, kube.LockedPatch(before))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("write the status of %s: %w", client.ObjectKeyFromObject(before), err)
	}
	if r.written == nil {
		r.written = map[string]map[types.UID]string{}
	}
	if r.written[after.GetNamespace()] == nil {
		r.written[after.GetNamespace()] = map[types.UID]string{}
	}
	r.written[after.GetNamespace()][after.GetUID()] = after.GetResourceVersion()
	if e.reason != "" {
		r.Events.Eventf(after, nil, e.kind, e.reason, e.reason, "%s", e.message)
	}
	return true, nil
}
