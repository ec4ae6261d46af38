package webhook

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/controller/internal/migration"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// verdict is the answer to an eviction.
type verdict struct {
	// refusal is empty if the pod may be deleted.
	refusal string
	// create, unless nil, is to be made.
	create *v1.VirtualMachineMigration
}

func decideEviction(vm *v1.VirtualMachine, podName string, h migration.History, now time.Time) verdict {
	refuse := func(format string, args ...any) verdict {
		return verdict{refusal: "VM " + vm.Name + " " + fmt.Sprintf(format, args...)}
	}
	latest, next := h.Attempts(vm, v1.CauseEviction)
	restarts, active := vm.Spec.EvictionStrategy == v1.EvictionRestart, vm.Status.Migration
	switch open, unmovable := h.Open(), migration.Unmovable(vm); {
	case vm.DeletionTimestamp != nil || !vm.Status.Phase.Live():
		return verdict{}
	case active != nil && podName == active.TargetPodName:
		// It may have the guest by now.
		return refuse("is arriving in this pod, in migration %s", active.Name)
	case podName != vm.Status.PodName:
		return verdict{}
	case latest != nil && migration.Open(latest):
		return refuse("is being moved by migration %s: %s", latest.Name, migration.State(latest).Message)
	case active != nil && active.Stage == v1.StageSending:
		return refuse("is being moved by migration %s", active.Name)
	case latest != nil && latest.Status.Phase == v1.MigrationSucceeded:
		return refuse("has moved, and this pod is about to be deleted")
	case restarts && (unmovable != "" || latest != nil && provesUnmovable(latest, now)) && len(open) == 0:
		return verdict{}
	case unmovable != "":
		return refuse("cannot be migrated, as %s; to have it shut down and boot elsewhere, "+
			"set spec.evictionStrategy to Restart", unmovable)
	default:
		v := refuse("will be moved by migration %s", next.Name)
		v.create = next
		return v
	}
}

// provesUnmovable is true only of a failure that this drain has waited for. An older one says
// nothing of the cluster as it is now. And a VM whose new pod is refused could not boot either.
func provesUnmovable(m *v1.VirtualMachineMigration, now time.Time) bool {
	const recent = 30 * time.Second
	return migration.Failed(m) && now.Sub(m.Status.EndTime.Time) < recent &&
		migration.State(m).Reason != v1.ReasonPodRefused
}

// nodeLost reports whether a node has been silent for as long as Kubernetes lets other pods stay there.
// No migration may ever come of an eviction then, and a drain would never end.
func nodeLost(n *corev1.Node, now time.Time) bool {
	const patience = 5 * time.Minute
	return slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool {
		return (t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable) &&
			t.Effect == corev1.TaintEffectNoExecute && t.TimeAdded != nil && now.Sub(t.TimeAdded.Time) >= patience
	})
}
