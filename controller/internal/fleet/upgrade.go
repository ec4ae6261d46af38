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

// upgrade migrates the VMs whose runner is of another image than new ones get.
func (f *Fleet) upgrade(ctx context.Context, _ time.Time) error {
	var pods corev1.PodList
	if err := f.Client.List(ctx, &pods, client.HasLabels{runnerpod.NameLabel}, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	var outdated []guest
	for i := range pods.Items {
		p, vm := &pods.Items[i], &v1.VirtualMachine{}
		if pod.MadeWith(p) == f.RunnerImage {
			continue
		}
		var g guest
		err := f.Client.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: p.Labels[runnerpod.NameLabel]}, vm)
		if err == nil {
			g, err = f.guest(ctx, vm)
		}
		if client.IgnoreNotFound(err) != nil {
			return err
		} else if err == nil && g.pod.UID == p.UID && vm.Spec.RunnerImage == nil {
			outdated = append(outdated, g)
		}
	}
	var err error
	for _, g := range nextUpgrades(outdated, f.Limits.Cluster) {
		_, m := g.history.Attempts(g.VirtualMachine, v1.CauseUpgrade)
		// A VM with a claim that only one node can have is upgraded on that node.
		m.Spec.PreventMigrationToSameHost = new(false)
		err = errors.Join(err, f.move(ctx, g.VirtualMachine, m, "the VM goes to a runner of the image "+f.RunnerImage))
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
			// One that backs off must not keep the others out.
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
