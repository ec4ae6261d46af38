package rollout

import (
	"context"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	watch "sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// gather is how long a pass waits for more events. A pass reads the whole namespace, so with
// one for each event the cost would grow with the square of the fleet.
const gather = 500 * time.Millisecond

type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// Register adds the reconciler to a manager.
func (r *Reconciler) Register(m ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(m).Named("rollout").
		Watches(&v1.ScalingPolicy{}, on(
			func(a, b *v1.ScalingPolicy) bool { return a.ResourceVersion != b.ResourceVersion },
			func(context.Context, *v1.ScalingPolicy) bool { return true })).
		Watches(&v1.VirtualMachine{}, on(vmChanged,
			func(ctx context.Context, vm *v1.VirtualMachine) bool {
				return vm.Status.Policy != nil || r.mayHave(ctx, vm.Namespace, func(v1.ScalingPolicy) bool { return true })
			})).
		Watches(&v1.ScalingRecommendation{}, on(
			func(a, b *v1.ScalingRecommendation) bool { return !reflect.DeepEqual(a.Recommended, b.Recommended) },
			func(ctx context.Context, s *v1.ScalingRecommendation) bool {
				return r.mayHave(ctx, s.Namespace, usesRecommendations)
			})).
		Complete(r)
}

// on asks for a pass when an object that matters comes, goes or has changed.
func on[T client.Object](changed func(before, after T) bool, matters func(context.Context, T) bool) handler.Funcs {
	enqueue := func(ctx context.Context, o client.Object, q queue) {
		if matters(ctx, o.(T)) {
			q.AddAfter(ctrl.Request{NamespacedName: types.NamespacedName{Namespace: o.GetNamespace()}}, gather)
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e watch.CreateEvent, q queue) { enqueue(ctx, e.Object, q) },
		DeleteFunc: func(ctx context.Context, e watch.DeleteEvent, q queue) { enqueue(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e watch.UpdateEvent, q queue) {
			if changed(e.ObjectOld.(T), e.ObjectNew.(T)) {
				enqueue(ctx, e.ObjectNew, q)
			}
		},
	}
}

// vmChanged passes over what no decision rests on, such as the sizes of a VM that scales itself.
func vmChanged(before, after *v1.VirtualMachine) bool {
	a, b := &before.Status, &after.Status
	return before.UID != after.UID || before.Generation != after.Generation ||
		a.Phase.Live() != b.Phase.Live() || a.Phase.Ended() != b.Phase.Ended() ||
		a.Unmeasured != b.Unmeasured || a.OOMKills != b.OOMKills || a.RestartCount != b.RestartCount ||
		a.WorkloadRestartCount != b.WorkloadRestartCount ||
		!reflect.DeepEqual(before.Labels, after.Labels) || !reflect.DeepEqual(a.Policy, b.Policy)
}

// mayHave reports whether a namespace has such a policy, or that is not known.
func (r *Reconciler) mayHave(ctx context.Context, namespace string, such func(v1.ScalingPolicy) bool) bool {
	var policies v1.ScalingPolicyList
	return r.list(ctx, namespace, &policies) != nil || slices.ContainsFunc(policies.Items, such)
}
