package reconcile

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/controller/internal/moves"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func (w *scaled) labelApp(value string) {
	vm := w.vm()
	vm.Labels = map[string]string{"app": value}
	w.must(w.api.Update(w.Context(), vm))
	w.settle()
}

// mayBeReady reports whether a pod's readiness gates let it into Services.
func mayBeReady(p *corev1.Pod) bool {
	return !slices.ContainsFunc(p.Spec.ReadinessGates, func(g corev1.PodReadinessGate) bool {
		return !slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == g.ConditionType && c.Status == corev1.ConditionTrue
		})
	})
}

func TestATargetHasItsSourcesLabelsFromTheStart(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.labelApp("db")
		source := w.home()
		source.Labels["quarantine"], source.Labels[corev1.LabelTopologyZone] = "yes", "a"
		w.must(w.api.Update(w.Context(), source))
		delete(source.Labels, corev1.LabelTopologyZone)

		w.must(w.api.Create(w.Context(), moves.New(w.vm(), "away", v1.CauseEviction)))
		for len(w.pods()) < 2 {
			w.step()
		}
		w.equal(fmt.Sprint(w.target().Labels), fmt.Sprint(source.Labels))
		w.labelApp("pg")
		w.equal(w.target().Labels["app"], "pg")
	})
}

func TestATargetIsReadyOnlyOnceItHasTheGuest(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		_, _, target := w.arrive()
		w.equal(mayBeReady(w.pod(target.Name)), false)
		w.settle()
		w.equal(w.moves(), "Succeeded Completed")
		w.equal(mayBeReady(w.pod(target.Name)), true)
	})
}

func TestNoGuestIsSentToATargetThatIsRefusedItsLabels(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.labelApp("db")
		w.must(w.api.Create(w.Context(), moves.New(w.vm(), "away", v1.CauseEviction)))
		w.settle()
		target := w.target()
		delete(target.Labels, "app")
		w.must(w.api.Update(w.Context(), target))
		w.forbiddenLabel = "app"
		w.settle()
		w.equal(w.moves(), "Failed LabelsRefused")
		w.onlyPod()
	})
}

func TestAPodKeepsItsLabelsWhileItsGuestShutsDown(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.labelApp("db")
		old := w.home()
		old.Finalizers = []string{"example.com/still-running"}
		w.must(w.api.Update(w.Context(), old))
		w.editStatus(func(s *v1.VirtualMachineStatus) { *s = v1.VirtualMachineStatus{} })
		w.settle()
		old = w.pod(old.Name)
		w.equal(old.DeletionTimestamp != nil, true)
		w.equal(old.Labels["app"], "db")
	})
}
