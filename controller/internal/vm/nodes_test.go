package vm

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/migration"
	"github.com/bellows-vm/bellows/internal/nodekvm"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func (w *world) createKVMNode() {
	labels := map[string]string{nodekvm.Label: nodekvm.True, nodekvm.VendorLabel: "AuthenticAMD"}
	w.must(w.api.Create(w.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: labels}}))
}

func TestAVMSaysThatItWaitsForKVMAndFollowsTheSetting(t *testing.T) {
	w := newWorld(t)
	w.createVM(v1.VirtualMachineSpec{})
	w.settle()
	p := w.onlyPod()
	p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse}}
	w.must(w.api.Status().Update(t.Context(), p))
	waitsForKVM := func() bool {
		w.settle()
		w.equal(w.vm().Status.Reason(), v1.ReasonUnschedulable)
		return strings.HasPrefix(meta.FindStatusCondition(w.vm().Status.Conditions, v1.ConditionAvailable).Message,
			"the VM waits for a node with KVM")
	}
	w.equal(waitsForKVM(), true)
	w.createKVMNode()
	w.equal(waitsForKVM(), false)

	w.reconciler.Settings.Acceleration.AllowEmulation = true
	w.settle()
	w.equal(w.onlyPod().Name == p.Name, false)
	w.equal(w.vm().Status.RestartCount, int32(0))
}

func TestAVMWithTheBaselineCPUStaysWithItsVendor(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.observed.Runtime = &runnerapi.Runtime{Accelerator: "kvm"}
		w.reports(w.currentPod(), w.observed)
		w.settle()
		w.must(w.api.Create(w.Context(), migration.New(w.vm(), "early", v1.CauseEviction)))
		w.settle()
		w.equal(w.migrations(), "Failed CPUVendorUnknown")

		w.createKVMNode()
		w.must(w.api.Create(w.Context(), migration.New(w.vm(), "away", v1.CauseEviction)))
		w.settle()
		w.equal(strings.Contains(w.target().Spec.Affinity.String(), "AuthenticAMD"), true)
	})
}
