package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// retryRefused is how long after a refusal, such as a quota's, a request is made again.
// Nothing that the controller watches would tell it that the quota has room.
const retryRefused = 10 * time.Second

// pass is one look at a VM and all that belongs to it.
type pass struct {
	*Reconciler
	key types.NamespacedName
	now metav1.Time

	// vm has its defaults, and the status that this pass will write. It is nil if the VM
	// does not exist.
	vm *v1.VirtualMachine
	// stored is the status that the API server has. Only this may be acted on.
	stored     v1.VirtualMachineStatus
	pods       []corev1.Pod
	migrations []v1.VirtualMachineMigration
	leases     []coordinationv1.Lease
	claims     pod.Claims
	// mountFailures are the kubelet's events about the volumes of the VM's pods.
	mountFailures []corev1.Event
	// nodes are the cache's own, and are nil unless loadNodes has seen a use for them.
	nodes []corev1.Node

	// again is when to make another pass even if nothing changes. Zero is never.
	again time.Duration
}

func (r *Reconciler) load(ctx context.Context, key types.NamespacedName) (*pass, error) {
	p := &pass{Reconciler: r, key: key, now: metav1.Now()}
	var (
		vm         v1.VirtualMachine
		pods       corev1.PodList
		migrations v1.VirtualMachineMigrationList
		leases     coordinationv1.LeaseList
		events     corev1.EventList
	)
	ofVM := client.MatchingFields{byVM: key.String()}
	err := r.Client.Get(ctx, key, &vm)
	if err == nil {
		vm.Default()
		p.vm, p.stored = &vm, *vm.Status.DeepCopy()
		err = p.loadClaims(ctx)
	}
	err = errors.Join(client.IgnoreNotFound(err), r.Client.List(ctx, &pods, ofVM), r.Client.List(ctx, &migrations, ofVM),
		r.Client.List(ctx, &leases, ofVM), r.Client.List(ctx, &events, ofVM))
	if err != nil {
		return nil, err
	}
	p.pods, p.migrations, p.leases, p.mountFailures = pods.Items, migrations.Items, leases.Items, events.Items
	err = p.loadNodes(ctx)
	if err != nil {
		return nil, err
	}

	cached := []client.Object{&vm}
	for i := range p.pods {
		cached = append(cached, &p.pods[i])
	}
	for i := range p.leases {
		cached = append(cached, &p.leases[i])
	}
	for i := range p.migrations {
		p.migrations[i].Default()
		cached = append(cached, &p.migrations[i])
	}
	return p, r.written.check(key, cached)
}

func (p *pass) run(ctx context.Context) error {
	p.Runners.Retain(p.key, func(uid types.UID) bool {
		return slices.ContainsFunc(p.pods, func(pod corev1.Pod) bool { return pod.UID == uid && p.inUse(&pod) })
	})
	if err := errors.Join(p.reportArrival(ctx), p.releasePods(ctx), p.releaseLeases(ctx)); err != nil {
		return err
	}
	// The garbage collector deletes the pods, and each runner then shuts its guest down. So
	// a VM has no finalizer, and can be deleted even if its node is dead.
	if p.vm == nil || p.vm.DeletionTimestamp != nil {
		p.pace.forget(p.key)
		p.asks.forget(p.key)
		return p.failOrphanedMigrations(ctx)
	}
	if err := p.retirePods(ctx); err != nil {
		return err
	}
	err := p.tendLease(ctx)
	if err != nil {
		return err
	}
	var atRest *runnerapi.Size
	if !p.stored.Phase.Ended() {
		atRest, err = p.runVM(ctx)
	}
	if err == nil {
		err = p.queueMigrations(ctx, atRest)
	}
	if err != nil {
		return err
	}
	p.tendTLS(ctx)
	translate.Condition(p.vm, v1.ConditionUnmovable, p.unmovable(), p.now)
	return p.saveStatus(ctx)
}

func (p *pass) saveStatus(ctx context.Context) error {
	if equality.Semantic.DeepEqual(p.vm.Status, p.stored) {
		return nil
	}
	if due := p.pace.due(p.key); p.now.Time.Before(due) && onlySizesDiffer(p.stored, p.vm.Status) {
		p.lookAgainAt(due)
		return nil
	}
	if err := p.Client.Status().Update(ctx, p.vm); err != nil {
		return client.IgnoreNotFound(err)
	}
	p.written.note(p.key, p.vm)
	p.pace.note(p.key, p.now.Time)
	for _, e := range vmEvents(&p.stored, &p.vm.Status) {
		p.emit(p.vm, e)
	}
	return nil
}

// confirm fails unless the API server has the VM just as this pass does. It comes before
// what cannot be undone, since a controller that has just taken over may have an old cache.
func (p *pass) confirm(ctx context.Context) error {
	var live v1.VirtualMachine
	switch err := p.Live.Get(ctx, p.key, &live); {
	case apierrors.IsNotFound(err) && p.vm == nil:
		return nil
	case client.IgnoreNotFound(err) != nil:
		return err
	case p.vm == nil || live.ResourceVersion != p.vm.ResourceVersion:
		return errStale
	default:
		return nil
	}
}

// lookAgainAt asks for another pass at that time, at the latest.
func (p *pass) lookAgainAt(t time.Time) {
	if wait := max(t.Sub(p.now.Time), time.Millisecond); p.again == 0 || wait < p.again {
		p.again = wait
	}
}

// refused reports whether the API server, or a policy behind it, has turned a request down.
func refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}
