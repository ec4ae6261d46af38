package fleet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const workers = 8

// simulation is the simulation. It serves the pods of one namespace.
type simulation struct {
	client    client.Client
	cache     cache.Cache
	namespace string
	runners   runners
	// pods has the names of those that need a look.
	pods workqueue.TypedRateLimitingInterface[string]

	mu sync.Mutex
	// cutOff is how many nodes, from the first on, are out of reach.
	cutOff int
	// orphans are the pods whose VMs are deleted.
	orphans map[string]bool
}

// startSimulation runs the simulation until ctx ends, and tells fail of whatever goes wrong in it. The
// client must not read from the cache.
func startSimulation(
	ctx context.Context, c client.Client, informers cache.Cache, namespace string, fail func(error),
) (*simulation, error) {
	w := &simulation{
		client: c, cache: informers, namespace: namespace, orphans: map[string]bool{},
		pods: workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]()),
	}
	context.AfterFunc(ctx, w.pods.ShutDown)
	pods, err1 := informers.GetInformer(ctx, &corev1.Pod{})
	vms, err2 := informers.GetInformer(ctx, &v1.VirtualMachine{})
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	look := func(o any) { w.pods.Add(o.(*corev1.Pod).Name) }
	_, err1 = pods.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: look, UpdateFunc: func(_, o any) { look(o) },
	})
	_, err2 = vms.AddEventHandler(toolscache.ResourceEventHandlerFuncs{DeleteFunc: w.orphan})
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	for range workers {
		go w.work(ctx, fail)
	}
	return w, nil
}

// Close ends the runners.
func (w *simulation) Close() { w.runners.close() }

// checkIsolated fails unless the network namespace has loopback alone, since the simulation
// listens on every address and adds firewall rules.
func checkIsolated() error {
	links, err := net.Interfaces()
	if err == nil && len(links) != 1 {
		return fmt.Errorf("a simulated fleet needs a network namespace with only loopback, and this has %d interfaces",
			len(links))
	}
	return err
}

func (w *simulation) work(ctx context.Context, fail func(error)) {
	for {
		name, closed := w.pods.Get()
		if closed {
			return
		}
		switch err := w.syncPod(ctx, name); {
		case apierrors.IsConflict(err), apierrors.IsTooManyRequests(err):
			w.pods.AddRateLimited(name)
		case client.IgnoreNotFound(err) != nil:
			fail(fmt.Errorf("simulate pod %s: %w", name, err))
		default:
			w.pods.Forget(name)
		}
		w.pods.Done(name)
	}
}

func (w *simulation) syncPod(ctx context.Context, name string) error {
	var pod corev1.Pod
	if err := w.cache.Get(ctx, client.ObjectKey{Namespace: w.namespace, Name: name}, &pod); err != nil {
		return err
	}
	place, err := placeOf(&pod)
	if err != nil {
		return err
	}
	w.mu.Lock()
	orphan, cutOff := w.orphans[name], place.node() < w.cutOff
	w.mu.Unlock()
	switch {
	case orphan:
		return w.collect(ctx, &pod, place)
	case pod.Spec.NodeName == "":
		binding := &corev1.Binding{Target: corev1.ObjectReference{Kind: "Node", Name: nodeName(place.node())}}
		binding.Name = name
		return w.client.SubResource("binding").Create(ctx, &pod, binding)
	case cutOff:
		return nil
	default:
		return w.run(ctx, &pod, place)
	}
}

func (w *simulation) orphan(o any) {
	if missed, ok := o.(toolscache.DeletedFinalStateUnknown); ok {
		o = missed.Obj
	}
	name := o.(*v1.VirtualMachine).Status.PodName
	w.mu.Lock()
	w.orphans[name] = true
	w.mu.Unlock()
	w.pods.Add(name)
}

// collect is the garbage collector, and the kubelet that lets a pod go.
func (w *simulation) collect(ctx context.Context, pod *corev1.Pod, at vmIndex) error {
	w.runners.stop(at.address())
	for _, secret := range secrets(pod) {
		if err := w.client.Delete(ctx, secret); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return w.client.Delete(ctx, pod, client.GracePeriodSeconds(0))
}
