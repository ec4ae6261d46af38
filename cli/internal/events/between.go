package events

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// Receiving is why a VM that is on its way from another host is not available.
const Receiving = "Receiving"

// Between returns what must have happened for a VM to change from one state to the next, causes first.
func Between(before, after *v1.VirtualMachine) []Event {
	c := change{&before.Status, &after.Status, after}
	all := slices.Concat([]Event{c.restore(), c.start(), c.oomKills()}, c.conditions(), []Event{
		c.restart(), c.sleep(), c.resize(), c.decision(), c.migration(), c.backup(), c.readiness(), c.end(),
	})
	return slices.DeleteFunc(all, func(e Event) bool { return e == Event{} })
}

// Each method of change returns the zero Event if its subject has not changed.
type change struct {
	was, now *v1.VirtualMachineStatus
	vm       *v1.VirtualMachine
}

func size(s *v1.VirtualMachineStatus) (size v1.Size) {
	if s.MemorySize == nil {
		return size
	}
	return v1.Size{CPUs: s.CPUs, Memory: *s.MemorySize}
}

func (c change) start() Event {
	if c.was.Phase.Live() || !c.now.Phase.Live() || c.now.Asleep() {
		return Event{}
	}
	if c.was.Reason() == Receiving {
		return Normal(v1.EventMigrated, "the VM has arrived from another host")
	}
	return Normal(v1.EventStarted, "the VM has started with %s", format.Size(size(c.now)))
}

func (c change) end() Event {
	switch reason, message := c.now.Reason(), format.Availability(c.vm); {
	case c.was.Phase.Ended() || !c.now.Phase.Ended():
		return Event{}
	case reason == runnerapi.ReasonStopped || reason == v1.ReasonTerminated:
		return Normal(runnerapi.ReasonStopped, "%s", message)
	case c.now.Phase == v1.Succeeded:
		return Normal(Exited, "%s", message)
	default:
		return Warning(Exited, "%s", message)
	}
}

func (c change) restart() Event {
	switch {
	case c.now.RestartCount > c.was.RestartCount:
		return Warning(Restarted, "%s", c.now.LastRestartCause)
	case c.now.WorkloadRestartCount > c.was.WorkloadRestartCount && !c.was.Asleep():
		return Warning(WorkloadRestarted, "%s", c.now.LastRestartCause)
	default:
		return Event{}
	}
}

func (c change) readiness() Event {
	switch was, now := c.was.Reason(), c.now.Reason(); {
	case was == now:
		return Event{}
	case now == v1.ReasonRepairing && was != v1.ReasonSleeping:
		return Normal(now, "%s", format.Availability(c.vm))
	case now == v1.ReasonRunning && was != v1.ReasonSleeping && c.vm.Spec.Guest.ReadinessProbe != nil:
		return Normal(Ready, "the workload passes its readiness probe")
	case now == v1.ReasonNotReady && was == v1.ReasonRunning:
		return Warning(now, "%s", format.Availability(c.vm))
	default:
		return Event{}
	}
}

func (c change) oomKills() Event {
	if c.now.OOMKills <= c.was.OOMKills {
		return Event{}
	}
	return Warning(runnerapi.ReasonOOMKilled, "the guest ran out of memory and killed a process (%d since it booted)",
		c.now.OOMKills)
}

func (c change) sleep() Event {
	spec := cmp.Or(c.vm.Spec.Sleep, &v1.Sleep{})
	requested := spec.Request == v1.Suspend && (c.was.Sleep == nil || c.was.Sleep.Request != spec.Token())
	switch {
	case c.was.Asleep() == c.now.Asleep() || !c.now.Phase.Live():
		return Event{}
	case c.was.Asleep():
		return Normal(v1.EventWoke, "the VM was resumed: %s", cmp.Or(c.was.Sleep.Waking, "it was needed"))
	case !c.was.Phase.Live():
		return Normal(v1.EventSlept, "the VM is still suspended, and a client can wake it again")
	case spec.AfterIdle == nil || requested:
		return Normal(v1.EventSlept, "the VM was suspended on request")
	default:
		return Normal(v1.EventSlept, "the VM was suspended after %s idle", spec.AfterIdle.Duration)
	}
}

// resize leaves out the shrink for a suspend and the growth after it, which no generation of the spec asks for.
func (c change) resize() Event {
	was, now := translate.RunnerSize(size(c.was)), translate.RunnerSize(size(c.now))
	awake := c.was.Phase.Live() && !c.was.Asleep() && c.now.Phase.Live() && !c.now.Asleep()
	if !awake || c.now.Autoscaling != nil || c.now.ObservedGeneration == c.was.ObservedGeneration ||
		was == now && c.was.Phase != v1.Scaling || now != translate.RunnerSize(c.vm.OwnSize()) {
		return Event{}
	}
	return Normal(v1.EventResized, "the VM has %s", format.Size(size(c.now)))
}

func (c change) decision() Event {
	none := &v1.AutoscalingStatus{}
	was, now := cmp.Or(cmp.Or(c.was.Autoscaling, none).LastDecision, &v1.ScalingDecision{}),
		cmp.Or(c.now.Autoscaling, none).LastDecision
	if now == nil {
		return Event{}
	}
	switch sizes := format.SizeChange(translate.RunnerSize(now.From), translate.RunnerSize(now.To)); {
	case now.Failure != "" && (now.Failure != was.Failure || !now.Time.Equal(&was.Time)):
		return Warning(v1.EventScalingFailed, "%s: %s", sizes, now.Failure)
	case !now.Time.Equal(&was.Time) || now.Message != was.Message:
		return Normal(v1.EventScalingDecided, "%s: %s", sizes, now.Message)
	default:
		return Event{}
	}
}

func (c change) migration() Event {
	migrating := func(p v1.Phase) bool { return p == v1.PreMigrating || p == v1.Migrating }
	switch {
	case !c.was.Phase.Live() || !c.now.Phase.Live():
		return Event{}
	case c.was.PodName != c.now.PodName:
		return Normal(v1.EventMigrated, "the VM has moved from runner %s to %s", c.was.PodName, c.now.PodName)
	case migrating(c.was.Phase) && !migrating(c.now.Phase):
		return Warning(v1.EventMigrationFailed, "a migration failed or was cancelled, and the VM stays where it was")
	default:
		return Event{}
	}
}

func (c change) restore() Event {
	was, now := cmp.Or(c.was.Restore, &v1.RestoreStatus{}), c.now.Restore
	if now == nil || now.Phase != v1.RestoreCompleted || was.Phase == now.Phase && was.ID == now.ID {
		return Event{}
	}
	return Normal(v1.EventRestored, "the VM was restored from %s", now.Request.Snapshot)
}

func (c change) backup() Event {
	none := &v1.BackupStatus{}
	was, now := cmp.Or(c.was.Backup, none).LastSuccess, cmp.Or(c.now.Backup, none).LastSuccess
	if now == nil || was != nil && was.Name == now.Name {
		return Event{}
	}
	return Normal(BackedUp, "the scheduled backup %s is complete", now.Name)
}

func (c change) conditions() (all []Event) {
	for _, now := range c.now.Conditions {
		was := meta.FindStatusCondition(c.was.Conditions, now.Type)
		if now.Type != v1.ConditionAvailable && (was == nil || was.Message != now.Message) {
			all = append(all, Warning(now.Type, "%s", now.Message))
		}
	}
	for _, was := range c.was.Conditions {
		if c.now.Phase.Live() && meta.FindStatusCondition(c.now.Conditions, was.Type) == nil {
			all = append(all, Normal(was.Type+ClearedSuffix, "the condition %s no longer applies", was.Type))
		}
	}
	return all
}
