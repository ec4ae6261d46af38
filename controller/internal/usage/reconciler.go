package usage

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
)

// Recommender keeps the ScalingRecommendations.
type Recommender struct {
	Client client.Client
	// Grace is how long one is kept without a VM that a policy selects.
	Grace time.Duration

	heard heard
}

// Register adds the reconciler to a manager.
func (r *Recommender) Register(m ctrl.Manager, set *runners.Set) error {
	// What is heard before there is a queue is seen by the first pass over each VM.
	var queue watch.Value[workqueue.TypedRateLimitingInterface[ctrl.Request]]
	set.Listen(func(report runners.Report) {
		if news, q := r.heard.note(report.VM, report.Observed), queue.Get(); news && q != nil {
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

// Reconcile makes one pass over the recommendation for a VM.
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

	boots := r.heard.of(request.NamespacedName)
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
		// The cache is about to hear of what it has missed, and that starts another pass.
		return ctrl.Result{}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	if n := len(boots); n > 0 && vm == nil {
		r.heard.drop(request.NamespacedName, boots)
	} else if n > 1 {
		r.heard.drop(request.NamespacedName, boots[:n-1])
	}
	return ctrl.Result{RequeueAfter: o.again}, nil
}
