package fleet

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/internal/metric"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const unavailable = "Unavailable"

// Every namespace with a VM has a series for each of these, and for nothing else.
var (
	phases = []v1.Phase{v1.Pending, v1.Running, v1.Scaling, v1.PreMigrating, v1.Migrating, v1.Sleeping,
		v1.Succeeded, v1.Failed}
	troubles = []string{
		unavailable, v1.ConditionResizePending, v1.ConditionResizeFailed, v1.ConditionCPULimitNotEnforced,
		v1.ConditionUnmovable, v1.ConditionDiskDegraded, v1.ConditionSleepFailed, v1.ConditionCertificatePending,
		v1.ConditionIOLimitsNotEnforced,
	}
)

func hasTrouble(vm *v1.VirtualMachine, trouble string) bool {
	s := &vm.Status
	if trouble == unavailable {
		return s.Phase != v1.Succeeded && s.Phase != v1.Sleeping && vm.DeletionTimestamp == nil &&
			!meta.IsStatusConditionTrue(s.Conditions, v1.ConditionAvailable)
	}
	return meta.IsStatusConditionTrue(s.Conditions, trouble)
}

func countVMs(vms []v1.VirtualMachine, report metric.Report) {
	counts := map[string]map[string]float64{}
	for i := range vms {
		vm := &vms[i]
		if counts[vm.Namespace] == nil {
			counts[vm.Namespace] = map[string]float64{}
		}
		counts[vm.Namespace][string(cmp.Or(vm.Status.Phase, v1.Pending))]++
		for _, trouble := range troubles {
			counts[vm.Namespace][trouble] += metric.Flag(hasTrouble(vm, trouble))
		}
	}
	for namespace, n := range counts {
		for _, phase := range phases {
			report(metric.VMs, n[string(phase)], namespace, string(phase))
		}
		for _, trouble := range troubles {
			report(metric.Troubled, n[trouble], namespace, trouble)
		}
	}
}

func countMigrations(all []v1.VirtualMachineMigration, report metric.Report) {
	n := map[v1.MigrationPhase]float64{}
	for i := range all {
		n[cmp.Or(all[i].Status.Phase, v1.MigrationPending)]++
	}
	for _, phase := range []v1.MigrationPhase{v1.MigrationPending, v1.MigrationRunning} {
		report(metric.Migrations, n[phase], string(phase))
	}
}

// outcomes counts the migrations that end under this leader.
type outcomes struct {
	ended        *prometheus.CounterVec
	total, pause prometheus.Observer
}

func newOutcomes(registry prometheus.Registerer) outcomes {
	ended, total, pause := metric.MigrationsEnded.Counters(), metric.MigrationTime.Histograms(),
		metric.MigrationPause.Histograms()
	registry.MustRegister(ended, total, pause)
	ended.WithLabelValues(string(v1.MigrationSucceeded))
	ended.WithLabelValues(string(v1.MigrationFailed))
	return outcomes{ended, total.WithLabelValues(), pause.WithLabelValues()}
}

func (o outcomes) note(before, after *v1.VirtualMachineMigration) {
	s := after.Status
	if before.Status.Phase.Ended() || !s.Phase.Ended() {
		return
	}
	o.ended.WithLabelValues(string(s.Phase)).Inc()
	if s.Phase == v1.MigrationSucceeded {
		o.total.Observe(float64(s.Info.TotalTimeMs) / 1000)
		o.pause.Observe(float64(s.Info.DowntimeMs) / 1000)
	}
}
