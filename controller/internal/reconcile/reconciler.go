// Package reconcile maps VMs and their migrations to runner pods and back.
//
// A VM's status is the one record of which pod has it. Whatever must not happen twice is
// written there first, under the API server's check for conflicts, and done only by a later
// pass that reads it back. A VM and its migrations are reconciled together, so there is
// never more than one pass that decides what its runners are told.
package reconcile

import (
	"context"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/bellows-vm/bellows/controller/internal/lease"
	"github.com/bellows-vm/bellows/controller/internal/moves"
	"github.com/bellows-vm/bellows/controller/internal/pki"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/controller/internal/runners"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Reconciler reconciles every VM.
type Reconciler struct {
	// Client reads from the cache, and Live from the API server.
	Client  client.Client
	Live    client.Reader
	Events  events.EventRecorder
	Runners *runners.Set
	Keys    *pki.Keeper
	Leases  lease.Pool

	RunnerImage  string
	Forbidden    pod.Forbidden
	Acceleration pod.Acceleration
	// InPlaceResize is whether pods can be resized. If not, each reserves its VM's maximum.
	InPlaceResize bool
	// LocalStoragePercent is how much of its local disks a pod requests as ephemeral storage.
	LocalStoragePercent uint
	// TargetTimeout is how long a migration's target may take to be ready for the VM.
	TargetTimeout time.Duration

	written writes
	// pace is for writes of status, and asks for resizes that are asked for again.
	pace, asks pace
}

const (
	// byVM indexes an object by the namespace and name of its VM.
	byVM    = moves.ByVM
	workers = 8
)

// owners says, for each kind that belongs to a VM, to which.
var owners = map[client.Object]func(client.Object) types.NamespacedName{
	&corev1.Pod{}: func(o client.Object) types.NamespacedName {
		return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetLabels()[runnerpod.RunnerLabel]}
	},
	&v1.VirtualMachineMigration{}: func(o client.Object) types.NamespacedName {
		return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.(*v1.VirtualMachineMigration).Spec.VMName}
	},
	&corev1.Event{}: func(o client.Object) types.NamespacedName {
		return types.NamespacedName{Namespace: o.GetNamespace(), Name: vmOfPod(o.(*corev1.Event).InvolvedObject.Name)}
	},
	&coordinationv1.Lease{}: func(o client.Object) types.NamespacedName {
		if h, ok := lease.HolderOf(o.(*coordinationv1.Lease)); ok && h.Kind == v1.KindVirtualMachine {
			return types.NamespacedName{Namespace: h.Namespace, Name: h.Name}
		}
		return types.NamespacedName{}
	},
}

// Register adds the reconciler to a manager.
func (r *Reconciler) Register(ctx context.Context, m ctrl.Manager) error {
	b := ctrl.NewControllerManagedBy(m).For(&v1.VirtualMachine{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers})
	for kind, owner := range owners {
		if err := m.GetFieldIndexer().IndexField(ctx, kind, byVM, func(o client.Object) []string {
			return []string{owner(o).String()}
		}); err != nil {
			return err
		}
		b.Watches(kind, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []ctrl.Request {
			if vm := owner(o); vm.Name != "" {
				return []ctrl.Request{{NamespacedName: vm}}
			}
			return nil
		}))
	}
	if err := m.GetFieldIndexer().IndexField(ctx, &v1.VirtualMachine{}, byClaim, claimNames); err != nil {
		return err
	}
	for _, kind := range []client.Object{&corev1.PersistentVolumeClaim{}, &v1.VirtualMachine{}, &corev1.Pod{}} {
		b.Watches(kind, handler.EnqueueRequestsFromMapFunc(r.claimants))
	}
	return b.WatchesRawSource(
		source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
			r.Runners.Start(ctx, func(vm types.NamespacedName) { queue.Add(ctrl.Request{NamespacedName: vm}) })
			return nil
		})).Complete(r)
}

// Reconcile makes one pass over a VM.
func (r *Reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	p, err := r.load(ctx, request.NamespacedName)
	if err == nil {
		err = p.run(ctx)
	}
	switch {
	case errors.Is(err, errStale), apierrors.IsConflict(err):
		// The cache is about to hear of what it has missed, and that starts another pass.
		// The timer is for a watch that is broken.
		return ctrl.Result{RequeueAfter: time.Second}, nil
	case err != nil:
		return ctrl.Result{}, err
	default:
		return ctrl.Result{RequeueAfter: p.again}, nil
	}
}
