package kvmprobe

import (
	"context"
	"errors"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/bellows-vm/bellows/controller/internal/kube"
	"github.com/bellows-vm/bellows/controller/internal/pod"
)

// Reconciler probes and labels every node. Its key is the node's name.
type Reconciler struct {
	// Client reads from the cache, which has the nodes, and the runners' pods under the index pod.ByNode.
	Client    client.Client
	Namespace string
	Image     pod.Image

	probes client.Reader
}

// Register adds the reconciler to a manager, with a cache of its own for the probes.
func (r *Reconciler) Register(m ctrl.Manager) error {
	probes, err := cluster.New(m.GetConfig(), func(o *cluster.Options) {
		o.Scheme, o.HTTPClient = m.GetScheme(), m.GetHTTPClient()
		o.Cache.DefaultNamespaces = map[string]cache.Config{r.Namespace: {}}
		o.Cache.DefaultLabelSelector = labels.SelectorFromSet(probeLabels)
	})
	if err != nil {
		return err
	}
	r.probes = probes.GetCache()
	itsNode := handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, p *corev1.Pod) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: p.Spec.NodeName}}}
	})
	return errors.Join(m.Add(probes), ctrl.NewControllerManagedBy(m).Named("kvm-probe").For(&corev1.Node{}).
		WatchesRawSource(source.Kind(probes.GetCache(), &corev1.Pod{}, itsNode)).Complete(r))
}

// Reconcile takes one step. Kubernetes itself deletes the pods of a Node that is gone.
func (r *Reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	v, err := r.load(ctx, request.Name)
	if err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	s := decide(v)
	if !maps.Equal(s.node.Labels, v.node.Labels) || !maps.Equal(s.node.Annotations, v.node.Annotations) {
		err = kube.IgnoreRace(r.Client.Patch(ctx, s.node,
			kube.LockedPatch(v.node)))
	}
	if s.create {
		err = errors.Join(err, client.IgnoreAlreadyExists(r.Client.Create(ctx, newProbe(v.node, r.Namespace, r.Image))))
	}
	if s.delete {
		err = errors.Join(err, kube.IgnoreRace(r.Client.Delete(ctx, v.probe, client.Preconditions{UID: &v.probe.UID})))
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: s.again}, nil
}

func (r *Reconciler) load(ctx context.Context, node string) (view, error) {
	v := view{node: &corev1.Node{}, image: r.Image.Name, now: time.Now()}
	err := r.Client.Get(ctx, client.ObjectKey{Name: node}, v.node)
	if err != nil {
		return v, err
	}
	var runners corev1.PodList
	err = r.Client.List(ctx, &runners, client.MatchingFields{pod.ByNode: node}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return v, err
	}
	v.runners = runners.Items
	probe := &corev1.Pod{}
	err = r.probes.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: probeName(node)}, probe)
	if err == nil {
		v.probe = probe
	}
	return v, client.IgnoreNotFound(err)
}
