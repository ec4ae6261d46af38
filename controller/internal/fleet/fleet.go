package fleet

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/bellows-vm/bellows/controller/internal/kube"
	"github.com/bellows-vm/bellows/controller/internal/migration"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// byNode indexes pods and VMs by the name of their node.
const byNode = pod.ByNode

// Fleet is what the loops share.
type Fleet struct {
	Options
	RunnerImage  string
	Acceleration pod.Acceleration
	// Client reads from the cache, which has the nodes and the runners' pods. Others has all other pods.
	Client client.Client
	Others client.Reader
	Events events.EventRecorder
	// Observed returns what the runner in a pod has last said.
	Observed func(vm types.NamespacedName, pod types.UID) runnerapi.Observed
}

// Register adds the loops to a manager.
func (f *Fleet) Register(ctx context.Context, m ctrl.Manager) error {
	others, err := watchOthers(ctx, m)
	if err != nil {
		return err
	}
	f.Others = others
	err = errors.Join(
		m.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, byNode, nodeOfPod),
		m.GetFieldIndexer().IndexField(ctx, &v1.VirtualMachine{}, byNode, func(o client.Object) []string {
			return []string{o.(*v1.VirtualMachine).Status.Node}
		}),
		roomMaker{f}.register(m), restarter{f}.register(m))
	if f.Rebalance != Disabled {
		// Use changes without any event, and "for a sustained time" needs samples.
		err = errors.Join(err,
			every(m, "rebalance", min(max(f.After/4, time.Second), 15*time.Second), (&rebalancer{Fleet: f}).pass))
	}
	if f.UpgradeRunners {
		err = errors.Join(err, every(m, "upgrade", 2*time.Second, f.upgrade))
	}
	return err
}

// every has the leader make a pass at intervals.
func every(m ctrl.Manager, name string, interval time.Duration, pass func(context.Context, time.Time) error) error {
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := pass(ctx, time.Now()); err != nil && ctx.Err() == nil {
				m.GetLogger().Error(err, "a pass failed", "loop", name)
			}
		}, interval)
		return nil
	}))
}

// move asks for a migration, and says why in an event of the VM's.
func (f *Fleet) move(ctx context.Context, vm *v1.VirtualMachine, m *v1.VirtualMachineMigration, why string) error {
	err := f.Client.Create(ctx, m)
	if err == nil {
		f.Events.Eventf(vm, m, corev1.EventTypeNormal, migration.Cause(m), migration.Cause(m), "migration %s: %s",
			m.Name, why)
	}
	return client.IgnoreAlreadyExists(err)
}

// editStatus changes the part of a VM's status that is the fleet's, unless the cache is behind.
func (f *Fleet) editStatus(ctx context.Context, vm *v1.VirtualMachine, edit func(*v1.VirtualMachineStatus)) error {
	edited := vm.DeepCopy()
	edit(&edited.Status)
	return f.Client.Status().Patch(ctx, edited, kube.LockedPatch(vm))
}
