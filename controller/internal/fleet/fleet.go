// Package fleet makes the decisions that involve several VMs: which leave an overloaded node, which free capacity
// for a higher service class, and which migrate to a new runner image. Each is a small loop around a pure function.
// It only creates migrations, and migration.Queue decides when they run. It also exports the fleet's metrics.
package fleet

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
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

// The modes of rebalancing, and what it compares with the watermark.
const (
	Enabled  = "Enabled"
	DryRun   = "DryRun"
	Disabled = "Disabled"

	Reserved = "Reserved"
	Used     = "Used"
)

// Options are the flags that concern the whole fleet.
type Options struct {
	Limits           migration.Limits
	KeepMigrations   time.Duration
	Rebalance, Basis string
	Watermark        float64
	After, CoolDown  time.Duration
	UpgradeRunners   bool
}

// Flags defines them.
func (o *Options) Flags(f *flag.FlagSet) {
	f.IntVar(&o.Limits.Cluster, "migrations-per-cluster", 10, "how many migrations may run at once")
	f.IntVar(&o.Limits.Node, "migrations-per-node", 2, "how many migrations may leave or enter one node at once")
	f.IntVar(&o.Limits.Namespace, "migrations-per-namespace", 5, "how many migrations may run at once in one namespace")
	f.DurationVar(&o.KeepMigrations, "keep-migrations", 24*time.Hour,
		"how long a user's migration is kept after it ends; 0 keeps it for ever")
	f.StringVar(&o.Rebalance, "rebalance", Enabled,
		"whether VMs are migrated off nodes above the watermark: Enabled, DryRun or Disabled")
	f.StringVar(&o.Basis, "rebalance-basis", Reserved, "what is compared with the watermark: Reserved or Used")
	f.Float64Var(&o.Watermark, "watermark", 0.9, "the share of a node's CPU or memory above which it is rebalanced")
	f.DurationVar(&o.After, "rebalance-after", 2*time.Minute, "how long a node must have been above the watermark")
	f.DurationVar(&o.CoolDown, "rebalance-cool-down", 30*time.Minute,
		"how long after a migration a VM is exempt from rebalancing, up to 1h")
	f.BoolVar(&o.UpgradeRunners, "upgrade-runners", false,
		"migrate VMs that have a runner image other than --runner-image")
}

// Check returns an error for every invalid flag.
func (o *Options) Check() (err error) {
	need := func(ok bool, flag string, value any, what string) {
		if !ok {
			err = errors.Join(err, fmt.Errorf("--%s is %v, and must be %s", flag, value, what))
		}
	}
	need(o.Limits.Cluster > 0, "migrations-per-cluster", o.Limits.Cluster, "at least 1")
	need(o.Limits.Node > 0, "migrations-per-node", o.Limits.Node, "at least 1")
	need(o.Limits.Namespace > 0, "migrations-per-namespace", o.Limits.Namespace, "at least 1")
	need(o.KeepMigrations >= 0, "keep-migrations", o.KeepMigrations, "0s or more")
	need(slices.Contains([]string{Enabled, DryRun, Disabled}, o.Rebalance), "rebalance", o.Rebalance,
		"Enabled, DryRun or Disabled")
	need(o.Basis == Reserved || o.Basis == Used, "rebalance-basis", o.Basis, "Reserved or Used")
	need(o.Watermark >= 0.1 && o.Watermark <= 1, "watermark", o.Watermark, "from 0.1 to 1")
	need(o.After >= 0, "rebalance-after", o.After, "0s or more")
	need(o.CoolDown >= 0 && o.CoolDown <= migration.Retention, "rebalance-cool-down", o.CoolDown, "from 0s to 1h")
	return err
}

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
	// Observed returns the latest observed state of the runner in a pod.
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
		reclaimer{f}.register(m), restarter{f}.register(m))
	if f.Rebalance != Disabled {
		// Usage changes without any event, and a sustained overload can only be seen by sampling.
		err = errors.Join(err,
			every(m, "rebalance", min(max(f.After/4, time.Second), 15*time.Second), (&rebalancer{Fleet: f}).pass))
	}
	if f.UpgradeRunners {
		err = errors.Join(err, every(m, "upgrade", 2*time.Second, f.upgrade))
	}
	return err
}

// every runs pass at intervals on the leader.
func every(m ctrl.Manager, name string, interval time.Duration, pass func(context.Context, time.Time) error) error {
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := pass(ctx, time.Now()); err != nil && ctx.Err() == nil {
				m.GetLogger().Error(err, "the loop failed, and will run again", "loop", name)
			}
		}, interval)
		return nil
	}))
}

// migrate creates a migration, and records why in an event on the VM.
func (f *Fleet) migrate(ctx context.Context, vm *v1.VirtualMachine, m *v1.VirtualMachineMigration, why string) error {
	err := f.Client.Create(ctx, m)
	if err == nil {
		f.Events.Eventf(vm, m, corev1.EventTypeNormal, migration.Cause(m), migration.Cause(m), "migration %s: %s",
			m.Name, why)
	}
	return client.IgnoreAlreadyExists(err)
}

// editStatus patches the fleet's part of a VM's status. It fails with a conflict if the cache is stale.
func (f *Fleet) editStatus(ctx context.Context, vm *v1.VirtualMachine, edit func(*v1.VirtualMachineStatus)) error {
	edited := vm.DeepCopy()
	edit(&edited.Status)
	return f.Client.Status().Patch(ctx, edited, kube.LockedPatch(vm))
}
