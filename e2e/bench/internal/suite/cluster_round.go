package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const namespace = metav1.NamespaceDefault

var (
	workload = []string{"sleep", "3600"}
	oneNode  = map[string]string{corev1.LabelHostname: "n1"}
)

// clusterRound is one plain pod and one VM, each alone on the same node.
type clusterRound struct {
	client client.WithWatch
	name   string

	pod, apply, boot, patch time.Duration
	machine                 v1.MachineStatus
}

func (r *clusterRound) run(ctx context.Context, podFirst bool) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	turns := []func(context.Context) error{r.measureVM, r.measurePod}
	if podFirst {
		turns[0], turns[1] = turns[1], turns[0]
	}
	for _, turn := range turns {
		if err := turn(ctx); err != nil {
			return err
		}
		if err := r.awaitNoPods(ctx); err != nil {
			return fmt.Errorf("wait for the pod to go: %w", err)
		}
	}
	return nil
}

func (r *clusterRound) measurePod(ctx context.Context) error {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: r.name},
		Spec: corev1.PodSpec{
			NodeSelector: oneNode, TerminationGracePeriodSeconds: new(int64(1)), AutomountServiceAccountToken: new(false),
			Containers: []corev1.Container{{Name: "busybox", Image: cluster.BusyboxImage, Command: workload}},
		},
	}
	w, err := r.watch(ctx, &corev1.PodList{})
	if err != nil {
		return err
	}
	defer w.Stop()
	began := time.Now()
	if err := r.client.Create(ctx, pod); err != nil {
		return err
	}
	if err := until(ctx, w, func(p *corev1.Pod) bool { return p.Status.Phase == corev1.PodRunning }); err != nil {
		return fmt.Errorf("wait for the plain pod to run: %w", err)
	}
	r.pod = time.Since(began)
	return r.client.Delete(ctx, pod)
}

func (r *clusterRound) measureVM(ctx context.Context) error {
	vm := &v1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: r.name},
		Spec: v1.VirtualMachineSpec{
			NodeSelector: oneNode, TerminationGracePeriodSeconds: new(int64(1)),
			Guest: v1.Guest{
				MemorySlots: v1.MemorySlots{Min: 1, Use: 1, Max: 2},
				RootDisk:    v1.RootDisk{Image: cluster.BusyboxVM}, Command: workload,
			},
		},
	}
	vm.Default()
	w, err := r.watch(ctx, &v1.VirtualMachineList{})
	if err != nil {
		return err
	}
	defer w.Stop()
	var seen v1.VirtualMachineStatus
	var booting time.Time
	began := time.Now()
	if err := r.client.Create(ctx, vm); err != nil {
		return err
	}
	err = until(ctx, w, func(o *v1.VirtualMachine) bool {
		seen = o.Status
		if seen.Reason() == v1.ReasonBooting {
			booting = cmp.Or(booting, time.Now())
		}
		return seen.Phase == v1.Running
	})
	if err != nil {
		return fmt.Errorf("wait for the VM to run (%v): %w", seen.Conditions, err)
	}
	running := time.Now()
	// A boot too quick to be seen counts as none, which makes the aim stricter.
	r.apply, r.boot = running.Sub(began), running.Sub(cmp.Or(booting, running))
	if seen.Machine != nil {
		r.machine = *seen.Machine
	}

	// The kubelet must be done with the pod's start, or the resize would queue behind that.
	if err := r.awaitReady(ctx, seen.PodName); err != nil {
		return fmt.Errorf("wait for the VM's pod to be ready: %w", err)
	}
	began = time.Now()
	if err := r.client.Patch(ctx, vm,
		client.RawPatch(types.MergePatchType, []byte(`{"spec":{"guest":{"memorySlots":{"use":2}}}}`))); err != nil {
		return err
	}
	err = until(ctx, w, func(o *v1.VirtualMachine) bool {
		seen = o.Status
		return seen.ObservedGeneration >= vm.Generation && seen.MemorySize != nil && seen.MemorySize.Value() == 2<<30
	})
	if err != nil {
		return fmt.Errorf("wait for the VM to grow (%v): %w", seen.Conditions, err)
	}
	r.patch = time.Since(began)
	return r.client.Delete(ctx, vm)
}

// watch starts from the API server's cache, so that it need not wait for that to catch up.
func (r *clusterRound) watch(ctx context.Context, kind client.ObjectList) (watch.Interface, error) {
	return r.client.Watch(ctx, kind,
		&client.ListOptions{Namespace: namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}},
		client.MatchingFields{metav1.ObjectNameField: r.name})
}

func until[T client.Object](ctx context.Context, w watch.Interface, done func(T) bool) error {
	for event := range w.ResultChan() {
		if event.Type == watch.Error {
			return cmp.Or(ctx.Err(), apierrors.FromObject(event.Object))
		}
		if o, ok := event.Object.(T); ok && done(o) {
			return nil
		}
	}
	return cmp.Or(ctx.Err(), errors.New("the watch ended"))
}

func (r *clusterRound) awaitReady(ctx context.Context, name string) error {
	return poll(ctx, func(ctx context.Context) (bool, error) {
		var pod corev1.Pod
		err := r.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &pod)
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodReady {
				return c.Status == corev1.ConditionTrue, nil
			}
		}
		return false, err
	})
}

func (r *clusterRound) awaitNoPods(ctx context.Context) error {
	return poll(ctx, func(ctx context.Context) (bool, error) {
		var pods corev1.PodList
		err := r.client.List(ctx, &pods, client.InNamespace(namespace))
		return len(pods.Items) == 0, err
	})
}

func poll(ctx context.Context, done wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, done)
}
