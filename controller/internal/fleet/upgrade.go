package fleet

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/migration"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// upgrade migrates the VMs whose runner image differs from the current one.
func (f *Fleet) upgrade(ctx context.Context, _ time.Time) error {
	var pods corev1.PodList
	if err := f.Client.List(ctx, &pods, client.HasLabels{runnerpod.NameLabel}, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	var outdated []guest
	for i := range pods.Items {
		p := &pods.Items[i]
		if pod.CreatedWith(p) == f.RunnerImage {
			continue
		}
		g, err := f.guest(ctx, client.ObjectKey{Namespace: p.Namespace, Name: p.Labels[runnerpod.NameLabel]})
		if client.IgnoreNotFound(err) != nil {
			return err
		} else if err == nil && g.pod.UID == p.UID && g.Spec.RunnerImage == nil {
			outdated = append(outdated, g)
		}
	}
	var err error
	for _, g := range nextUpgrades(outdated, f.Limits.Cluster) {
		_, m := g.history.Attempts(g.VirtualMachine, v1.CauseUpgrade)
		// A VM with a claim that only one node can have is upgraded on that node.
		m.Spec.PreventMigrationToSameHost = new(false)
		err = errors.Join(err, f.migrate(ctx, g.VirtualMachine, m, "the VM is upgraded to the runner image "+f.RunnerImage))
	}
	return err
}

// nextUpgrades returns the VMs to migrate now, so that no more than most are in the queue. The
// least important go first, and those that have failed go last.
func nextUpgrades(outdated []guest, most int) []guest {
	var fresh, failed []guest
	for _, g := range slices.SortedStableFunc(slices.Values(outdated), importance) {
		switch latest, _ := g.history.Attempts(g.VirtualMachine, v1.CauseUpgrade); {
		case latest != nil && migration.Open(latest):
			// A migration in back-off must not block the others.
			if latest.Status.Queue.Reason != v1.ReasonBackOff {
				most--
			}
		case !migration.Ready(g.VirtualMachine) || len(g.history.Open()) > 0:
		case latest == nil:
			fresh = append(fresh, g)
		case latest.Status.Phase == v1.MigrationFailed && migration.State(latest).Reason != v1.ConditionUnmovable:
			failed = append(failed, g)
		}
	}
	next := slices.Concat(fresh, failed)
	return next[:min(max(most, 0), len(next))]
}
