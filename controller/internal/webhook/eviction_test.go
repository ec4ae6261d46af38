package webhook

import (
	"errors"
	"strings"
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
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestEvictionVerdicts(t *testing.T) {
	type edit func(*v1.VirtualMachine, *migration.History)
	restarts := func(vm *v1.VirtualMachine, _ *migration.History) { vm.Spec.EvictionStrategy = v1.EvictionRestart }
	unmovable := func(vm *v1.VirtualMachine, _ *migration.History) {
		translate.Condition(vm, v1.ConditionUnmovable,
			&runnerapi.Problem{Reason: "ClaimNotShared", Message: "claim c is not shared"}, metav1.Now())
	}
	attempt := func(phase v1.MigrationPhase, reason string) edit {
		return func(vm *v1.VirtualMachine, h *migration.History) {
			_, m := h.Attempts(vm, v1.CauseEviction)
			translate.MigrationPhase(m, phase, reason, "because "+reason, metav1.Now())
			m.Status.EndTime = metav1.Now()
			*h = append(*h, m)
		}
	}
	anHourPasses := func(_ *v1.VirtualMachine, h *migration.History) {
		(*h)[0].Status.EndTime.Time = time.Now().Add(-time.Hour)
	}
	migrating := func(stage v1.MigrationStage) edit {
		return func(vm *v1.VirtualMachine, _ *migration.History) {
			vm.Status.Migration = &v1.ActiveMigration{Name: "theirs", TargetPodName: "target", Stage: stage}
		}
	}
	for name, c := range map[string]struct {
		pod             string
		edits           []edit
		refusal, create string
	}{
		"a running VM moves":                     {"home", nil, "will be moved", "home-eviction-1"},
		"also if it would rather not be blocked": {"home", []edit{restarts}, "will be moved", "home-eviction-1"},
		"a second request waits": {"home", []edit{attempt(v1.MigrationPending, "NodeLimit")},
			"because NodeLimit", ""},
		"a failure is tried again": {"home", []edit{attempt(v1.MigrationFailed, "TargetLate")},
			"will be moved", "home-eviction-2"},
		"or restarts the VM": {"home",
			[]edit{restarts, attempt(v1.MigrationFailed, "TargetLate")}, "", ""},
		"but an earlier drain's does not": {"home",
			[]edit{restarts, attempt(v1.MigrationFailed, "TargetLate"), anHourPasses}, "will be moved", "home-eviction-2"},
		"nor one that a boot would share": {"home", []edit{restarts, attempt(v1.MigrationFailed, "PodRefused")},
			"will be moved", "home-eviction-2"},
		"but a cancellation does not": {"home", []edit{restarts, attempt(v1.MigrationFailed, "Cancelled")},
			"will be moved", "home-eviction-2"},
		"a VM that has moved is not moved again": {"home",
			[]edit{attempt(v1.MigrationSucceeded, "Completed")}, "has moved", ""},
		"an unmovable VM blocks": {"home", []edit{unmovable}, "claim c is not shared", ""},
		"or restarts":            {"home", []edit{unmovable, restarts}, "", ""},
		"but not while it is sent": {"home",
			[]edit{unmovable, restarts, migrating(v1.StageSending)}, "theirs", ""},
		"a move that may never start is joined": {"home", []edit{migrating(v1.StageReserving)},
			"will be moved", "home-eviction-1"},
		"a target is kept":                {"target", []edit{restarts, migrating(v1.StageSending)}, "migrating into", ""},
		"a pod that the VM has left goes": {"old", nil, "", ""},
		"as does one that has not booted": {"home",
			[]edit{func(vm *v1.VirtualMachine, _ *migration.History) { vm.Status.Phase = v1.Pending }}, "", ""},
	} {
		vm, history := &v1.VirtualMachine{
			Status: v1.VirtualMachineStatus{Phase: v1.Running, PodName: "home"},
		}, migration.History{}
		for _, e := range c.edits {
			e(vm, &history)
		}
		v, created := decideEviction(vm, c.pod, history, time.Now()), ""
		if v.create != nil {
			created = v.create.Name
		}
		if created != c.create || !strings.Contains(v.refusal, c.refusal) || (v.refusal == "") != (c.refusal == "") {
			t.Errorf("%s: refused with %q and made %q", name, v.refusal, created)
		}
	}
}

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
