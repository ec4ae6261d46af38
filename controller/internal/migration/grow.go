package migration

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	// growCoolDown is the least time between two migrations to grow, however the first ended.
	growCoolDown = 10 * time.Second
	// reclaimTimeout is how long a migration to grow waits in the queue while best-effort VMs free capacity.
	reclaimTimeout = 30 * time.Second
)

// Growth is what decides whether a VM migrates because its node is too full for it to grow.
type Growth struct {
	VM      *v1.VirtualMachine
	History History
	Now     time.Time
	// Need is the size that the VM needs. It is nil for an ordinary resize, which never causes a migration.
	Need *runnerapi.Scaling
	// PodTooSmall means that the pod has less than that, and NodeFull that the kubelet has said it cannot give more.
	PodTooSmall, NodeFull bool
	// CanMigrate means that a migration could start now.
	CanMigrate bool
	// Regrowing means that a VM of a fixed size has resumed with less than its size.
	Regrowing bool
	// Unmovable is why the VM cannot leave its node, or nil.
	Unmovable *runnerapi.Problem
}

// GrowStep is what to do about a VM that is not migrating.
type GrowStep struct {
	// Create is the migration to create, or nil.
	Create *v1.VirtualMachineMigration
	// Remedy tells the user what is being done about a full node, or what they can do.
	Remedy string
	// RetryAt, unless zero, is when to decide again.
	RetryAt time.Time
}

// IsForGrowth reports whether the controller created a migration so that this VM can grow.
func IsForGrowth(m *v1.VirtualMachineMigration, vm *v1.VirtualMachine) bool {
	return Cause(m) == v1.CauseNoRoomToGrow && metav1.IsControlledBy(m, vm)
}

// GrowRemedy is the Remedy while the named migration is waiting or running.
func GrowRemedy(name string) string {
	return "migration " + name + " will move the VM to a node with free capacity"
}

// Decide returns the migration to create, if the VM needs another node in order to grow. It creates
// none during a back-off: the need may pass, and a waiting migration blocks others.
func (g Growth) Decide() GrowStep {
	const ifLoadLasts = "the VM will migrate to a node with free capacity if the load lasts"
	open, backOff, coolDown := g.History.Open(), g.History.backOff(), g.coolDownEnd()
	switch {
	case g.Need == nil || !g.PodTooSmall:
		return GrowStep{}
	case g.VM.WhenNoRoom() == v1.NoRoomRestart && !g.VM.Status.Asleep() && !g.Regrowing:
		return GrowStep{Remedy: "its policy will restart the VM on a node with free capacity if the load lasts"}
	case g.Unmovable != nil:
		return GrowStep{Remedy: "the VM cannot migrate to a node with free capacity, because " + g.Unmovable.Message}
	case len(open) > 0:
		return GrowStep{Remedy: GrowRemedy(open[0].Name)}
	case !g.allowed():
		return GrowStep{Remedy: "to let the VM migrate to a node with free capacity, " +
			"set spec.autoscaling.migrateToGrow or the label " + v1.LabelAutoMigration + " to true"}
	case g.Now.Before(backOff.until):
		return GrowStep{Remedy: backOff.message, RetryAt: backOff.until}
	case g.Now.Before(coolDown):
		return GrowStep{Remedy: ifLoadLasts, RetryAt: coolDown}
	case !g.Need.Urgent || !g.NodeFull || !g.CanMigrate:
		return GrowStep{Remedy: ifLoadLasts}
	default:
		_, next := g.History.Attempts(g.VM, v1.CauseNoRoomToGrow)
		return GrowStep{Create: next, Remedy: GrowRemedy(next.Name)}
	}
}

// allowed requires no opt-in from a VM that is suspended, which has released its capacity and has nothing to
// pause, or from one that has resumed without getting that capacity back.
func (g Growth) allowed() bool {
	return g.VM.Status.Asleep() || g.Regrowing || g.VM.AutoscalingSettings() != nil && g.VM.MayMigrateToGrow()
}

func (g Growth) coolDownEnd() time.Time {
	for _, m := range g.History.Ended() {
		if IsForGrowth(m, g.VM) {
			return m.Status.EndTime.Add(growCoolDown)
		}
	}
	return time.Time{}
}

// WhyCancel returns why a migration to grow that has not started to send should be cancelled, or "". It takes the
// size of the migration's target, and whether that has a node.
func (g Growth) WhyCancel(target runnerapi.Size, scheduled bool) string {
	others := slices.DeleteFunc(g.History.Open(), func(m *v1.VirtualMachineMigration) bool { return IsForGrowth(m, g.VM) })
	switch {
	case len(others) > 0:
		return "it was superseded by migration " + others[0].Name
	case !g.allowed():
		return "the VM is no longer allowed to migrate in order to grow"
	case g.Need != nil && !g.PodTooSmall:
		return "the VM now has the capacity that it needs on its own node"
	case g.Need != nil && !scheduled && g.Need.Needed.Memory > target.Memory:
		// The target's size caps the grant, and memory cannot wait for a node.
		return "the VM needs more memory than its target requested"
	default:
		return ""
	}
}
