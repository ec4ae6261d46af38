package fleet

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/internal/metric"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestVMsAreCountedByPhaseAndTrouble(t *testing.T) {
	vm := func(namespace string, phase v1.Phase, conditions ...string) (vm v1.VirtualMachine) {
		vm.Namespace, vm.Status.Phase = namespace, phase
		for _, kind := range conditions {
			vm.Status.Conditions = append(vm.Status.Conditions, metav1.Condition{Type: kind, Status: metav1.ConditionTrue})
		}
		return vm
	}
	got, series := map[string]float64{}, 0
	countVMs([]v1.VirtualMachine{
		vm("a", v1.Running, v1.ConditionAvailable, v1.ConditionResizePending, "Unheard"), vm("a", v1.Running),
		vm("a", v1.Sleeping), vm("b", ""), vm("b", v1.Succeeded), vm("b", v1.Failed),
	}, func(_ metric.Metric, value float64, labels ...string) {
		series++
		if value != 0 {
			got[strings.Join(labels, " ")] = value
		}
	})
	want := map[string]float64{
		"a Running": 2, "a Sleeping": 1, "a ResizePending": 1, "a Unavailable": 1,
		"b Pending": 1, "b Succeeded": 1, "b Failed": 1, "b Unavailable": 2,
	}
	if diff := cmp.Diff(want, got); diff != "" || series != 42 {
		t.Errorf("%d series, want 42 (-want +got):\n%s", series, diff)
	}
}

func TestAMigrationCountsOnceWhenItEnds(t *testing.T) {
	registry := prometheus.NewRegistry()
	o, before := newOutcomes(registry), &v1.VirtualMachineMigration{}
	for _, phase := range []v1.MigrationPhase{v1.MigrationRunning, v1.MigrationSucceeded, v1.MigrationSucceeded} {
		after := &v1.VirtualMachineMigration{
			Status: v1.VirtualMachineMigrationStatus{Phase: phase, Info: v1.MigrationInfo{DowntimeMs: 250}},
		}
		o.record(before, after)
		before = after
	}
	families, err := registry.Gather()
	if err != nil || families[0].GetName() != metric.MigrationPause.Name {
		t.Fatal(families, err)
	}
	if h := families[0].Metric[0].Histogram; h.GetSampleCount() != 1 || h.GetSampleSum() != 0.25 {
		t.Errorf("the pauses are %v, want one of 0.25 s", h)
	}
}
