package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/bellows-vm/bellows/internal/metric"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// listTimeout bounds the wait for a new leader's cache.
const listTimeout = 5 * time.Second

// RegisterMetrics exports the fleet's state, from the cache. Only the leader reports it, so that a sum counts each
// VM once.
func RegisterMetrics(m ctrl.Manager, registry prometheus.Registerer) error {
	fleet := metric.AtScrape(func(report metric.Report) error {
		select {
		case <-m.Elected():
			report(metric.Leader, 1)
			return countAll(m.GetClient(), report)
		default:
			report(metric.Leader, 0)
			return nil
		}
	})
	return errors.Join(registry.Register(fleet), m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		outcomes := newOutcomes(registry)
		informer, err := m.GetCache().GetInformer(ctx, &v1.VirtualMachineMigration{})
		if err == nil {
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
				outcomes.record(before.(*v1.VirtualMachineMigration), after.(*v1.VirtualMachineMigration))
			}})
		}
		return err
	})))
}

func countAll(cache client.Reader, report metric.Report) error {
	ctx, cancel := context.WithTimeout(context.Background(), listTimeout)
	defer cancel()
	var vms v1.VirtualMachineList
	var migrations v1.VirtualMachineMigrationList
	err := errors.Join(cache.List(ctx, &vms, client.UnsafeDisableDeepCopy),
		cache.List(ctx, &migrations, client.UnsafeDisableDeepCopy))
	if err == nil {
		countVMs(vms.Items, report)
		countMigrations(migrations.Items, report)
	}
	return err
}

const unavailable = "Unavailable"

// Every namespace that has a VM gets a series for each of these.
var (
	phases = []v1.Phase{v1.Pending, v1.Running, v1.Scaling, v1.PreMigrating, v1.Migrating, v1.Sleeping,
		v1.Succeeded, v1.Failed}
	troubles = []string{
		unavailable, v1.ConditionResizePending, v1.ConditionResizeFailed, v1.ConditionCPULimitNotEnforced,
		v1.ConditionUnmovable, v1.ConditionDiskDegraded, v1.ConditionSleepFailed, v1.ConditionCertificatePending,
		v1.ConditionIOLimitsNotEnforced, v1.ConditionServiceFailed, v1.ConditionBackupFailed, v1.ConditionRestoreFailed,
		v1.ConditionDiskFull,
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

// outcomes counts the migrations that end while this replica leads.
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

func (o outcomes) record(before, after *v1.VirtualMachineMigration) {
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
