package migration

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/bellows-vm/bellows/controller/internal/kube"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Queue keeps the queue. It has one key, so one pass runs at a time.
type Queue struct {
	Client client.Client
	Limits Limits
	// Keep is how long a migration that someone asked for is kept after its end. Zero is for ever.
	Keep time.Duration
	// CanReclaim reports whether other VMs on its node would give way to a VM.
	CanReclaim func(context.Context, *v1.VirtualMachine) (bool, error)

	// given holds each place that may have been written until the cache shows it, so that a
	// slot is not given twice.
	given map[types.UID]v1.QueuePlace
}

// Register adds the reconciler to a manager.
func (r *Queue) Register(m ctrl.Manager) error {
	all := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: types.NamespacedName{Name: "queue"}}}
	})
	readiness := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return Ready(e.ObjectOld.(*v1.VirtualMachine)) != Ready(e.ObjectNew.(*v1.VirtualMachine))
	}}
	return ctrl.NewControllerManagedBy(m).Named("queue").Watches(&v1.VirtualMachineMigration{}, all).
		Watches(&v1.VirtualMachine{}, all, builder.WithPredicates(readiness)).Complete(r)
}

// Reconcile makes one pass over all migrations.
func (r *Queue) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	var list v1.VirtualMachineMigrationList
	if err := r.Client.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return ctrl.Result{}, err
	}
	histories := map[types.NamespacedName]History{}
	for i := range list.Items {
		m := &list.Items[i]
		vm := types.NamespacedName{Namespace: m.Namespace, Name: m.Spec.VMName}
		histories[vm] = append(histories[vm], m)
	}
	var entries []entry
	for vm, h := range histories {
		more, err := r.entries(ctx, vm, h)
		if err != nil {
			return ctrl.Result{}, err
		}
		entries = append(entries, more...)
	}
	now := time.Now()
	places, again := assignTurns(entries, r.Limits, now)
	err := r.give(ctx, list.Items, places)
	for h := range maps.Values(histories) {
		prune, next := expired(h, r.Keep, now)
		for _, m := range prune {
			err = errors.Join(err, kube.Delete(ctx, r.Client, m.DeepCopy()))
		}
		again = kube.Earliest(again, next)
	}
	if err != nil || again.IsZero() {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: again.Sub(now)}, nil
}

func (r *Queue) entries(
	ctx context.Context, key types.NamespacedName, h History,
) (entries []entry, err error) {
	open := h.Open()
	if len(open) == 0 {
		return nil, nil
	}
	vm, runner := &v1.VirtualMachine{}, &corev1.Pod{}
	if err := r.Client.Get(ctx, key, vm); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	podKey := client.ObjectKey{Namespace: key.Namespace, Name: vm.Status.PodName}
	if err := r.Client.Get(ctx, podKey, runner); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	for _, m := range open {
		e := entry{
			name: client.ObjectKeyFromObject(m), vm: vm.Name, cause: Cause(m), created: m.CreationTimestamp.Time,
			place: m.Status.Queue,
			from:  vm.Status.Node, to: m.Status.TargetNode, ready: Ready(vm),
			unplaceable: State(m).Reason == v1.ReasonUnschedulable,
		}
		if place, ahead := r.given[m.UID]; ahead {
			e.place = place
		}
		if active := vm.Status.Migration; active != nil && active.UID == m.UID {
			e.active, e.sending = true, StageOf(active).Sent
		}
		if p := runner.Spec.Priority; p != nil {
			e.priority = *p
		}
		e.hold, err = r.hold(ctx, vm, m, h)
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func (r *Queue) hold(
	ctx context.Context, vm *v1.VirtualMachine, m *v1.VirtualMachineMigration, h History,
) (hold, error) {
	if Cause(m) == "" || m.Status.Queue.Turn.Begun() {
		return hold{}, nil
	}
	held := h.backOff()
	if until := m.CreationTimestamp.Add(reclaimTimeout); Cause(m) == v1.CauseNoRoomToGrow && until.After(held.until) {
		if can, err := r.CanReclaim(ctx, vm); can || err != nil {
			return hold{until, v1.ReasonMakingRoom, "best-effort VMs on node " + vm.Status.Node + " are freeing capacity"}, err
		}
	}
	return held, nil
}

// give writes the places that differ from the cache's, those that let a migration go on first.
func (r *Queue) give(
	ctx context.Context, all []v1.VirtualMachineMigration, places map[types.NamespacedName]v1.QueuePlace,
) (err error) {
	var going, waiting History
	r.given = map[types.UID]v1.QueuePlace{}
	for i := range all {
		switch place, open := places[client.ObjectKeyFromObject(&all[i])]; {
		case !open || place == all[i].Status.Queue:
		case place.Turn.Begun():
			going, r.given[all[i].UID] = append(going, &all[i]), place
		default:
			waiting = append(waiting, &all[i])
		}
	}
	for _, m := range slices.Concat(going, waiting) {
		placed := m.DeepCopy()
		placed.Status.Queue = places[client.ObjectKeyFromObject(m)]
		// The lock is for a cache that is behind another leader's turns.
		err = errors.Join(err, kube.IgnoreRace(r.Client.Status().Patch(ctx, placed, kube.LockedPatch(m))))
	}
	return err
}
