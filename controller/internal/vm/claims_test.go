package vm

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func withClaim(readOnly bool) v1.VirtualMachineSpec {
	return v1.VirtualMachineSpec{
		Disks: []v1.Disk{{
			Name: "d", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data", ReadOnly: readOnly},
		}},
	}
}

// createClaim makes one that is bound, unless it has no modes.
func (w *world) createClaim(modes ...corev1.PersistentVolumeAccessMode) {
	c := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: "data"}}
	w.must(w.api.Create(w.Context(), c))
	if modes != nil {
		c.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, AccessModes: modes}
		w.must(w.api.Status().Update(w.Context(), c))
	}
}

// createRival makes a second VM, and returns what reconciles it once and gives its reason.
func (w *world) createRival(spec v1.VirtualMachineSpec) (pass func() string) {
	vm := &v1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: "rival"}, Spec: spec}
	w.must(w.api.Create(w.Context(), vm))
	return func() string {
		_, err := w.reconciler.Reconcile(w.Context(), ctrl.Request{NamespacedName: client.ObjectKeyFromObject(vm)})
		w.must(err)
		w.must(w.api.Get(w.Context(), client.ObjectKeyFromObject(vm), vm))
		return vm.Status.Reason()
	}
}

func (w *world) reasonOf(condition string) string {
	if c := meta.FindStatusCondition(w.vm().Status.Conditions, condition); c != nil {
		return c.Reason
	}
	return ""
}

func TestAPodIsMadeForAClaimThatWaitsForIt(t *testing.T) {
	w := newWorld(t)
	w.createVM(withClaim(false))
	w.settle()
	w.equal(w.vm().Status.Reason(), "ClaimNotFound")
	w.equal(len(w.pods()), 0)
	w.createClaim()
	w.settle()
	w.equal(w.vm().Status.Reason(), "ClaimNotBound")

	// With no node it can hold no guest.
	first := w.onlyPod()
	w.must(w.api.Delete(t.Context(), first))
	w.settle()
	w.equal(w.onlyPod().UID == first.UID, false)
}

func TestADeletedPodKeepsItsClaimUntilItHasEnded(t *testing.T) {
	w := newWorld(t)
	w.createClaim(corev1.ReadWriteMany)
	w.scheduled(withClaim(false))
	rival := w.createRival(withClaim(false))
	w.must(w.api.Delete(t.Context(), w.onlyPod()))
	w.settle()
	w.equal(w.onlyPod().DeletionTimestamp != nil, true)

	w.must(w.api.Delete(t.Context(), w.vm()))
	w.settle()
	w.equal(rival(), "ClaimInUse")
	w.fail(&w.pods()[0])
	w.settle()
	w.equal(len(w.pods()), 0)
	w.equal(rival(), "Starting")
}

func TestAVMKeepsItsClaimBetweenPods(t *testing.T) {
	w := newWorld(t)
	w.createClaim(corev1.ReadWriteMany)
	w.scheduled(withClaim(false))
	rival := w.createRival(withClaim(true))
	w.fail(w.onlyPod())
	w.step()
	w.equal(w.vm().Status.PodName, "")
	w.equal(rival(), "ClaimInUse")
}

func TestReadersShareAClaim(t *testing.T) {
	w := newWorld(t)
	w.createClaim(corev1.ReadOnlyMany)
	w.scheduled(withClaim(true))
	rival := w.createRival(withClaim(true))
	w.catchUp()
	w.equal(rival(), "Starting")
}

func TestOfTwoVMsThatNameTheirPodsAtOnceOneGetsTheClaim(t *testing.T) {
	w := newWorld(t)
	w.createClaim(corev1.ReadWriteMany)
	w.createVM(withClaim(false))
	rival := w.createRival(withClaim(false))
	w.catchUp()
	w.equal(rival(), "Starting")
	w.editStatus(func(s *v1.VirtualMachineStatus) { s.Phase, s.PodName = v1.Pending, "db-first" })
	w.settle()
	w.equal(len(w.pods()), 0)
	w.equal(rival(), "ClaimInUse")
	w.settle()
	w.equal(rival(), "ClaimInUse")
	w.onlyPod()
}

func TestAClaimThatIsNotSharedFailsAMigrationAtOnce(t *testing.T) {
	w := newWorld(t)
	w.createClaim(corev1.ReadWriteOnce)
	w.scheduled(withClaim(false))
	away, here := w.createMigration("away"), w.createMigration("here")
	here.Spec.PreventMigrationToSameHost = new(false)
	w.must(w.api.Update(t.Context(), here))
	w.settle()
	w.equal(w.reasonOf(v1.ConditionUnmovable), "ClaimNotShared")
	w.equal(w.stateOf(away), "Failed Unmovable")
	w.equal(w.stateOf(here), "Pending WaitingForVM")
}
