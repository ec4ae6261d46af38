package usage

import (
	"context"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/bellows-vm/bellows/controller/internal/runners"
	"github.com/bellows-vm/bellows/internal/watch"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Recommender keeps the ScalingRecommendations.
type Recommender struct {
	Client client.Client
	// Grace is how long one is kept without a VM that a policy selects.
	Grace time.Duration

	boots bootCache
}

// Register adds the reconciler to a manager.
func (r *Recommender) Register(m ctrl.Manager, set *runners.Set) error {
	// Reports from before there is a queue are picked up by the first reconcile of each VM.
	var queue watch.Value[workqueue.TypedRateLimitingInterface[ctrl.Request]]
	set.Listen(func(report runners.Report) {
		if news, q := r.boots.record(report.VM, report.Observed), queue.Get(); news && q != nil {
			q.Add(ctrl.Request{NamespacedName: report.VM})
		}
	})
	policyChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return e.ObjectOld.GetUID() != e.ObjectNew.GetUID() || mode(e.ObjectOld) != mode(e.ObjectNew)
	}}
	return ctrl.NewControllerManagedBy(m).For(&v1.ScalingRecommendation{}).
		Watches(&v1.VirtualMachine{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(policyChanged)).
		WatchesRawSource(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
			queue.Set(q)
			return nil
		})).Complete(r)
}

func mode(vm client.Object) v1.PolicyMode {
	if p := vm.(*v1.VirtualMachine).Status.Policy; p != nil {
		return p.Mode
	}
	return ""
}

// Reconcile updates the recommendation for one VM.
func (r *Recommender) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	vm, stored := &v1.VirtualMachine{}, &v1.ScalingRecommendation{}
	if err := r.Client.Get(ctx, request.NamespacedName, vm); apierrors.IsNotFound(err) {
		vm = nil
	} else if err != nil {
		return ctrl.Result{}, err
	} else {
		vm.Default()
	}
	if err := r.Client.Get(ctx, request.NamespacedName, stored); apierrors.IsNotFound(err) {
		stored = nil
	} else if err != nil {
		return ctrl.Result{}, err
	}

	boots := r.boots.of(request.NamespacedName)
	o := decide(time.Now(), r.Grace, vm, stored, boots)
	var err error
	switch {
	case o.remove:
		err = client.IgnoreNotFound(r.Client.Delete(ctx, stored,
			client.Preconditions{ResourceVersion: &stored.ResourceVersion}))
	case o.write != nil && stored == nil:
		o.write.Namespace, o.write.Name = request.Namespace, request.Name
		err = r.Client.Create(ctx, o.write)
	case o.write != nil:
		err = r.Client.Update(ctx, o.write)
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		// The update that the cache is missing triggers another reconcile.
		return ctrl.Result{}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	if n := len(boots); n > 0 && vm == nil {
		r.boots.drop(request.NamespacedName, boots)
	} else if n > 1 {
		r.boots.drop(request.NamespacedName, boots[:n-1])
	}
	return ctrl.Result{RequeueAfter: o.again}, nil
}

// bootCache keeps the boots of each VM until they are stored, since a runner's history is lost when it exits.
type bootCache struct {
	mu   sync.Mutex
	byVM map[types.NamespacedName][]boot
}

// record stores a runner's history, and reports whether it is new.
func (h *bootCache) record(vm types.NamespacedName, o runnerapi.Observed) bool {
	if !o.Measured() || o.Phase == runnerapi.Moved {
		return false
	}
	b := boot{id: o.Usage.Boot, use: *o.Usage.History, ended: o.Phase == runnerapi.Ended}
	h.mu.Lock()
	defer h.mu.Unlock()
	boots := h.byVM[vm]
	i := slices.IndexFunc(boots, func(known boot) bool { return known.id == b.id })
	switch {
	case i < 0 && h.byVM == nil:
		h.byVM = map[types.NamespacedName][]boot{vm: {b}}
	case i < 0:
		h.byVM[vm] = append(boots, b)
	case b.use.Watched > boots[i].use.Watched || b.use.KilledAt > boots[i].use.KilledAt || b.ended && !boots[i].ended:
		boots[i] = b
	default:
		return false
	}
	return true
}

func (h *bootCache) of(vm types.NamespacedName) []boot {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.byVM[vm])
}

// drop forgets the given boots of a VM, except any that has ended since.
func (h *bootCache) drop(vm types.NamespacedName, done []boot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byVM[vm] = slices.DeleteFunc(h.byVM[vm], func(b boot) bool {
		return slices.ContainsFunc(done, func(d boot) bool { return d.id == b.id && d.ended == b.ended })
	})
	if len(h.byVM[vm]) == 0 {
		delete(h.byVM, vm)
	}
}
