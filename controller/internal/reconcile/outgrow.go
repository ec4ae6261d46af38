package reconcile

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/controller/internal/moves"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// How long after one move to grow has ended the next may begin.
const (
	pauseAfterFailure = 3 * time.Minute
	pauseOtherwise    = 10 * time.Second
)

// growth is what decides whether a VM moves to another node in order to grow.
type growth struct {
	vm         *v1.VirtualMachine
	plan       reservation
	migrations []v1.VirtualMachineMigration
	now        time.Time
	// unmovable is why the VM cannot leave its node, if it cannot.
	unmovable *runnerapi.Problem
}

// growthStep is what to do about a VM that is not migrating.
type growthStep struct {
	// create, unless empty, names a migration to make.
	create string
	prune  []*v1.VirtualMachineMigration
	// remedy tells a person what is being done about a full node, or could be.
	remedy string
	// again, unless zero, is when the answer changes by itself.
	again time.Time
}

// toGrow reports whether a migration is one that the controller made for that VM.
func toGrow(m *v1.VirtualMachineMigration, vm *v1.VirtualMachine) bool {
	return m.Labels[v1.LabelMigrationCause] == v1.CauseNoRoomToGrow && metav1.IsControlledBy(m, vm)
}

func (g growth) decide() (step growthStep) {
	// Every attempt from one pod has the same name, so a stale cache cannot make two.
	name := g.vm.Status.PodName + "-grow"
	last, older := g.finished()
	step.prune = older
	open := slices.IndexFunc(g.migrations, func(m v1.VirtualMachineMigration) bool { return !m.Status.Phase.Ended() })
	switch resume, failure := pauseAfter(last); {
	case g.plan.scaling == nil || !g.plan.waiting:
	case g.vm.WhenNoRoom() == v1.NoRoomRestart && !g.vm.Status.Asleep() && !g.plan.owed:
		step.remedy = "its policy has the VM boot again on a node that has room, if the load lasts"
	case g.unmovable != nil:
		step.remedy = "the VM cannot move to a node that has room, as " + g.unmovable.Message
	case open >= 0:
		step.remedy = moving(g.migrations[open].Name)
	case !g.mayMove():
		step.remedy = "to let the VM move to a node that has room, set spec.autoscaling.migrateToGrow, or the label " +
			v1.LabelAutoMigration + ", to true"
	case g.now.Before(resume) && failure != "":
		step.again = resume
		step.remedy = fmt.Sprintf("the next attempt to move the VM is at %s, as migration %s failed: %s",
			resume.UTC().Format(time.RFC3339), last.Name, failure)
	case g.now.Before(resume):
		step.again = resume
		fallthrough
	case !g.plan.scaling.Urgent || !pod.NodeIsFull(g.plan.obstacle) || g.plan.atRest == nil:
		step.remedy = "the VM will move to a node that has room if the load lasts"
	case last != nil && last.Name == name:
		step.prune, step.remedy = append(step.prune, last), moving(name)
	default:
		step.create, step.remedy = name, moving(name)
	}
	return step
}

// mayMove needs no consent for a VM that sleeps, which has given its room up and has nothing to pause,
// nor for one that has woken without getting it back.
func (g growth) mayMove() bool {
	return g.vm.Status.Asleep() || g.plan.owed || g.vm.AutoscalingSettings() != nil && g.vm.MayMigrateToGrow()
}

func moving(migration string) string {
	return "migration " + migration + " is to move the VM to a node that has room"
}

// finished returns the moves to grow that have ended. The last is worth keeping, for the record.
func (g growth) finished() (last *v1.VirtualMachineMigration, older []*v1.VirtualMachineMigration) {
	for i := range g.migrations {
		if m := &g.migrations[i]; toGrow(m, g.vm) && m.Status.Phase.Ended() {
			older = append(older, m)
		}
	}
	if len(older) == 0 {
		return nil, nil
	}
	slices.SortFunc(older, func(a, b *v1.VirtualMachineMigration) int {
		return b.Status.EndTime.Compare(a.Status.EndTime.Time)
	})
	return older[0], older[1:]
}

// pauseAfter returns when the next move may begin and, if the last one failed, why.
func pauseAfter(last *v1.VirtualMachineMigration) (resume time.Time, failure string) {
	if last == nil {
		return time.Time{}, ""
	}
	if moves.Failed(last) {
		return last.Status.EndTime.Add(pauseAfterFailure), moves.State(last).Message
	}
	return last.Status.EndTime.Add(pauseOtherwise), ""
}

// callOff returns why a move to grow that has not begun to send should end, if it should.
// Its target has room for that size, and is placed once it has a node.
func (g growth) callOff(target runnerapi.Size, placed bool) string {
	theirs := slices.IndexFunc(g.migrations, func(m v1.VirtualMachineMigration) bool {
		return !toGrow(&m, g.vm) && !m.Status.Phase.Ended() && m.DeletionTimestamp == nil
	})
	switch s := g.plan.scaling; {
	case theirs >= 0:
		return "it gave way to migration " + g.migrations[theirs].Name
	case !g.mayMove():
		return "the VM may no longer be moved in order to grow"
	case s != nil && !g.plan.waiting:
		return "the VM has the room that it needs where it is"
	case s != nil && !placed && s.Needed.Memory > target.Memory:
		// The target's size caps the grant, and memory cannot wait for a node.
		return "the VM needs more memory than its target asked for"
	default:
		return ""
	}
}
