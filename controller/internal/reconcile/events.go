package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// maxNote is the API's limit on an Event's text.
const maxNote = 1024

type event struct{ kind, reason, message string }

func (p *pass) emit(about runtime.Object, e event) {
	p.Events.Eventf(about, nil, e.kind, e.reason, e.reason, "%s",
		strings.ToValidUTF8(e.message[:min(len(e.message), maxNote)], ""))
}

// vmEvents returns what a person would want to know of a change in a VM's status.
func vmEvents(before, after *v1.VirtualMachineStatus) (events []event) {
	normal := func(reason, format string, args ...any) {
		events = append(events, event{corev1.EventTypeNormal, reason, fmt.Sprintf(format, args...)})
	}
	if after.Phase.Live() && !before.Phase.Live() {
		normal("Started", "running in pod %s on node %s, with CPU %s and memory %s",
			after.PodName, after.Node, after.CPUs, after.MemorySize)
	} else if before.Phase == v1.Scaling && after.Phase == v1.Running && !resizeInTrouble(after) {
		normal("Resized", "the guest has CPU %s and memory %s", after.CPUs, after.MemorySize)
	}
	if after.Asleep() && !before.Asleep() {
		normal("Slept", "the VM sleeps, with %s saved", after.Sleep.Saved)
	} else if before.Asleep() && !after.Asleep() && after.Phase.Live() {
		normal("Woke", "%s", cmp.Or(before.Sleep.Waking, "the VM runs again"))
	}
	if d := lastDecision(after); d != nil && !equality.Semantic.DeepEqual(d, lastDecision(before)) {
		events = append(events, decisionEvent(d))
	}
	for _, c := range after.Conditions {
		if was := meta.FindStatusCondition(before.Conditions, c.Type); was != nil && was.Reason == c.Reason {
			continue
		}
		switch {
		case c.Type != v1.ConditionAvailable:
			events = append(events, event{corev1.EventTypeWarning, c.Type, c.Message})
		case c.Reason == runnerapi.ReasonCompleted || c.Reason == v1.ReasonStopping:
			normal(c.Reason, "%s", c.Message)
		case c.Status != metav1.ConditionTrue && c.Reason != "Starting" && c.Reason != "Booting":
			events = append(events, event{corev1.EventTypeWarning, c.Reason, c.Message})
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

func decisionEvent(d *v1.ScalingDecision) event {
	change := fmt.Sprintf("from CPU %s and memory %s to CPU %s and memory %s",
		d.From.CPUs, &d.From.Memory, d.To.CPUs, &d.To.Memory)
	if d.Failure != "" {
		return event{corev1.EventTypeWarning, "ScalingFailed", change + ": " + d.Failure}
	}
	return event{corev1.EventTypeNormal, "ScalingDecided", change + ": " + d.Message}
}

func migrationEvent(m *v1.VirtualMachineMigration, before v1.MigrationPhase, why runnerapi.Problem) (event, bool) {
	switch s := m.Status; s.Phase {
	case before, v1.MigrationPending:
		return event{}, false
	case v1.MigrationRunning:
		return event{corev1.EventTypeNormal, "Migrating",
			fmt.Sprintf("migration %s: from node %s to node %s", m.Name, s.SourceNode, s.TargetNode)}, true
	case v1.MigrationSucceeded:
		return event{corev1.EventTypeNormal, "Migrated",
			fmt.Sprintf("migration %s: now in pod %s on node %s, after a pause of %d ms",
				m.Name, s.TargetPodName, s.TargetNode, s.Info.DowntimeMs)}, true
	default:
		if why.Reason == runnerapi.ReasonCancelled && m.Labels[v1.LabelMigrationCause] != "" {
			return event{corev1.EventTypeNormal, "MigrationCancelled",
				fmt.Sprintf("migration %s: %s", m.Name, why.Message)}, true
		}
		return event{corev1.EventTypeWarning, "MigrationFailed", fmt.Sprintf("migration %s: %s", m.Name, why.Message)}, true
	}
}
