package vm

import (
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/bellows-vm/bellows/controller/internal/migration"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/nodekvm"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func (w *world) addNode(name, storage string, edit func(*corev1.Node)) {
	n := &corev1.Node{}
	n.Name, n.Labels = name, map[string]string{corev1.LabelArchStable: "amd64", nodekvm.Label: nodekvm.True}
	n.Status.Allocatable = corev1.ResourceList{
		corev1.ResourceEphemeralStorage: resource.MustParse(storage), runnerpod.DevicesResource: resource.MustParse("1k"),
	}
	edit(n)
	w.must(w.api.Create(w.Context(), n))
}

func storageOf(p *corev1.Pod) string {
	return pod.Runner(p).Resources.Requests.StorageEphemeral().String()
}

// denyStorage has the scheduler turn a pod and its replacements down so many times, and returns what each requests.
func (w *world) denyStorage(times int, find func() *corev1.Pod) string {
	requests := []string{storageOf(find())}
	for range times {
		p := find()
		p.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse,
			Message: "0/2 nodes are available: 2 Insufficient ephemeral-storage.",
		}}
		w.must(w.api.Status().Update(w.Context(), p))
		w.settle()
		requests = append(requests, storageOf(find()))
	}
	return strings.Join(requests, " ")
}

func TestAPodWhoseStorageDoesNotFitIsReplacedByASmallerOne(t *testing.T) {
	w := newWorld(t)
	w.reconciler.Settings.LocalStoragePercent = 100
	w.createVM(v1.VirtualMachineSpec{Guest: v1.Guest{RootDisk: v1.RootDisk{Size: resource.MustParse("200Gi")}}})
	w.settle()
	w.equal(w.denyStorage(4, w.onlyPod), "1152Mi 576Mi 288Mi 144Mi 0")
	last := w.onlyPod().Name
	w.denyStorage(1, w.onlyPod)
	w.equal(w.onlyPod().Name, last)
}

func TestATargetAsksForTheAnnotatedStorageAndThenForLess(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		vm := w.vm()
		vm.Annotations = map[string]string{v1.LocalStorageAnnotation: "40Gi"}
		w.must(w.api.Update(w.Context(), vm))
		w.must(w.api.Create(w.Context(), migration.New(w.vm(), "away", v1.CauseUpgrade)))
		w.settle()
		w.equal(w.denyStorage(2, w.target), "40Gi 20Gi 10Gi")
		w.equal(w.migrations(), "Pending WaitingForTarget")
		w.equal(len(w.pods()), 2)
	})
}

func TestAQuotaOfStorageLowersTheRequest(t *testing.T) {
	w := newWorld(t)
	w.reconciler.Settings.LocalStoragePercent = 100
	w.reconciler.Client = cachedClient{interceptor.NewClient(w.api, interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, o client.Object, options ...client.CreateOption) error {
			if p, ok := o.(*corev1.Pod); ok &&
				pod.Runner(p).Resources.Requests.StorageEphemeral().Cmp(resource.MustParse("500Mi")) > 0 {
				return apierrors.NewForbidden(corev1.Resource("pods"), p.Name,
					errors.New("exceeded quota: small, requested: requests.ephemeral-storage"))
			}
			return c.Create(ctx, o, options...)
		},
	}), w}
	w.scheduled(v1.VirtualMachineSpec{})
	w.equal(storageOf(w.onlyPod()), "288Mi")
}
