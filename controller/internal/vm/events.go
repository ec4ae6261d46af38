package vm

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/kube"
	"github.com/bellows-vm/bellows/controller/internal/migration"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// vmEvents returns the events for a change in a VM's status.
func vmEvents(before, after *v1.VirtualMachineStatus) (events []kube.Event) {
	add := func(e kube.Event) { events = append(events, e) }
	if after.Phase.Live() && !before.Phase.Live() {
		add(kube.Normal(v1.EventStarted, "running in pod %s on node %s, with CPU %s and memory %s",
			after.PodName, after.Node, after.CPUs, after.MemorySize))
	} else if before.Phase == v1.Scaling && after.Phase == v1.Running && !resizeInTrouble(after) {
		add(kube.Normal(v1.EventResized, "the guest has CPU %s and memory %s", after.CPUs, after.MemorySize))
	}
	if after.Asleep() && !before.Asleep() {
		add(kube.Normal(v1.EventSlept, "the VM is sleeping, with a snapshot of %s", after.Sleep.Saved))
	} else if before.Asleep() && !after.Asleep() && after.Phase.Live() {
		add(kube.Normal(v1.EventWoke, "%s", cmp.Or(before.Sleep.Waking, "the VM is running again")))
	}
	if was, r := before.Restore, after.Restore; was != nil && was.Phase == v1.RestoreRunning &&
		r != nil && r.Phase == v1.RestoreCompleted && r.ID == was.ID {
		add(kube.Normal(v1.EventRestored, "the VM has the content of snapshot %s", r.Request.Snapshot))
	}
	if d := lastDecision(after); d != nil && !equality.Semantic.DeepEqual(d, lastDecision(before)) {
		add(decisionEvent(d))
	}
	for _, c := range after.Conditions {
		switch was := meta.FindStatusCondition(before.Conditions, c.Type); {
		case was != nil && was.Reason == c.Reason:
		case c.Type != v1.ConditionAvailable:
			add(kube.Warning(c.Type, "%s", c.Message))
		case c.Reason == runnerapi.ReasonCompleted || c.Reason == v1.ReasonStopping ||
			c.Reason == v1.ReasonImporting || c.Reason == v1.ReasonRestoring:
			add(kube.Normal(c.Reason, "%s", c.Message))
		case c.Status != metav1.ConditionTrue && c.Reason != v1.ReasonStarting && c.Reason != v1.ReasonBooting:
			add(kube.Warning(c.Reason, "%s", c.Message))
		}
	}
	return events
}

func resizeInTrouble(s *v1.VirtualMachineStatus) bool {
	return slices.ContainsFunc(s.Conditions, func(c metav1.Condition) bool {
		return c.Type == v1.ConditionResizeFailed || c.Type == v1.ConditionResizePending ||
			c.Type == v1.ConditionCPULimitNotEnforced
	})
}

func lastDecision(s *v1.VirtualMachineStatus) *v1.ScalingDecision {
	if s.Autoscaling == nil {
		return nil
	}
	return s.Autoscaling.LastDecision
}

func decisionEvent(d *v1.ScalingDecision) kube.Event {
	change := fmt.Sprintf("from CPU %s and memory %s to CPU %s and memory %s",
		d.From.CPUs, &d.From.Memory, d.To.CPUs, &d.To.Memory)
	if d.Failure != "" {
		return kube.Warning(v1.EventScalingFailed, "%s: %s", change, d.Failure)
	}
	return kube.Normal(v1.EventScalingDecided, "%s: %s", change, d.Message)
}

// migrationEvent returns the event for a change of a migration's phase, or the zero Event.
func migrationEvent(before v1.MigrationPhase, m *v1.VirtualMachineMigration) kube.Event {
	switch s := m.Status; {
	case s.Phase == before || s.Phase == v1.MigrationPending:
		return kube.Event{}
	case s.Phase == v1.MigrationRunning:
		return kube.Normal(v1.EventMigrating, "migration %s: from node %s to node %s", m.Name, s.SourceNode, s.TargetNode)
	case s.Phase == v1.MigrationSucceeded:
		return kube.Normal(v1.EventMigrated, "migration %s: now in pod %s on node %s, after a pause of %d ms",
			m.Name, s.TargetPodName, s.TargetNode, s.Info.DowntimeMs)
	case !migration.Failed(m) && migration.Cause(m) != "":
		return kube.Normal(v1.EventMigrationCancelled, "migration %s: %s", m.Name, migration.State(m).Message)
	default:
		return kube.Warning(v1.EventMigrationFailed, "migration %s: %s", m.Name, migration.State(m).Message)
	}
}
