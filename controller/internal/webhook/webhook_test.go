package webhook

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/bellows-vm/bellows/controller/internal/migration"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestAPodOnALostNodeCanBeEvicted(t *testing.T) {
	scheme := runtime.NewScheme()
	err := errors.Join(corev1.AddToScheme(scheme), v1.AddToScheme(scheme))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		taint   string
		age     time.Duration
		allowed bool
	}{
		{corev1.TaintNodeUnreachable, 6 * time.Minute, true},
		{corev1.TaintNodeNotReady, 6 * time.Minute, true},
		{corev1.TaintNodeUnreachable, 4 * time.Minute, false},
		{"maintenance", time.Hour, false},
	} {
		vm := &v1.VirtualMachine{
			ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "db"},
			Status:     v1.VirtualMachineStatus{Phase: v1.Running, PodName: "home"},
		}
		vm.Default()
		home, node := pod.New(vm, pod.Options{Name: "home"}), &corev1.Node{}
		home.Spec.NodeName, node.Name = "n1", "n1"
		node.Spec.Taints = []corev1.Taint{{
			Key: c.taint, Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.NewTime(time.Now().Add(-c.age))),
		}}
		api := fake.NewClientBuilder().WithScheme(scheme).WithObjects(vm, home, node).
			WithIndex(&v1.VirtualMachineMigration{}, migration.ByVM, func(client.Object) []string { return nil }).Build()
		var r admission.Request
		r.Namespace, r.Name = "a", "home"
		if got := (Eviction{Client: api, Live: api}).Handle(t.Context(), r); got.Allowed != c.allowed {
			t.Errorf("after %s of %s: %+v", c.age, c.taint, got.Result)
		}
	}
}
