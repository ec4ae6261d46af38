package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/bellows-vm/bellows/internal/metric"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// listTimeout bounds the wait for a new leader's cache.
const listTimeout = 5 * time.Second

// RegisterMetrics adds the metrics. Only the leader has them, so that a sum counts each VM once.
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
				outcomes.note(before.(*v1.VirtualMachineMigration), after.(*v1.VirtualMachineMigration))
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
