package vm

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/internal/runnerpod"
)

func TestAResizeThatLacksTheDaemonIsRepeatedAtAPace(t *testing.T) {
	// A kubelet that does not say which generation it answers seems to answer each at once.
	for _, saysGeneration := range []bool{false, true} {
		withScaledVM(t, func(w *scaled) {
			vm := w.vm()
			vm.Spec.Autoscaling, vm.Spec.Guest.CPUs.Use, w.observed.Scaling, w.full = nil, 2000, nil, true
			w.must(w.api.Update(w.Context(), vm))
			w.converge()

			answer := corev1.PodCondition{
				Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: "Deferred", Message: runnerpod.DevicesResource,
			}
			for range 3 {
				p := w.home()
				if saysGeneration {
					answer.ObservedGeneration = p.Generation
				}
				p.Status.Conditions = []corev1.PodCondition{answer}
				w.must(w.api.Status().Update(w.Context(), p))
				w.settle()
				w.wantPending("Deferred", "node daemon is not running")
				// One adds the byte, and one takes it back.
				w.equal(w.home().Generation-p.Generation, int64(2))
				w.equal(requested(w.home()), requested(p))
				time.Sleep(writeInterval)
			}
		})
	}
}
