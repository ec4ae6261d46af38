// Package moves names and reads the migrations that the controller makes of its own accord.
package moves

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// ByVM is the cache's index of migrations by their VM's namespace and name.
const ByVM = "vm"

// Kept is how long one of the controller's own migrations is kept after its end. Back-off and
// cool-down are read from those that are kept.
const Kept = time.Hour

// Cause returns why the controller made a migration, or "" if someone else asked for it.
func Cause(m *v1.VirtualMachineMigration) string { return m.Labels[v1.LabelMigrationCause] }

// Optional reports whether a migration is not worth waiting for a node.
func Optional(m *v1.VirtualMachineMigration) bool {
	return slices.Contains([]string{v1.CauseMakeRoom, v1.CauseRebalance, v1.CauseUpgrade}, Cause(m))
}

// Open reports whether a migration waits or is under way.
func Open(m *v1.VirtualMachineMigration) bool {
	return !m.Status.Phase.Ended() && m.DeletionTimestamp == nil
}

// State returns what a migration waits for, or how it ended.
func State(m *v1.VirtualMachineMigration) runnerapi.Problem {
	if c := meta.FindStatusCondition(m.Status.Conditions, v1.ConditionComplete); c != nil {
		return runnerapi.Problem{Reason: c.Reason, Message: c.Message}
	}
	return runnerapi.Problem{Reason: "Queued", Message: "it is in the queue"}
}

// Failed reports whether a migration failed, as opposed to having been called off.
func Failed(m *v1.VirtualMachineMigration) bool {
	return m.Status.Phase == v1.MigrationFailed && State(m).Reason != runnerapi.ReasonCancelled
}

// History is the migrations of one VM.
type History []*v1.VirtualMachineMigration

// Of reads a VM's history from the cache.
func Of(ctx context.Context, cache client.Reader, vm *v1.VirtualMachine) (h History, err error) {
	var list v1.VirtualMachineMigrationList
	err = cache.List(ctx, &list, client.MatchingFields{ByVM: client.ObjectKeyFromObject(vm).String()})
	for i := range list.Items {
		h = append(h, &list.Items[i])
	}
	return h, err
}

// Open returns those that wait or are under way.
func (h History) Open() History {
	return slices.DeleteFunc(slices.Clone(h), func(m *v1.VirtualMachineMigration) bool { return !Open(m) })
}

// Ended returns those that have ended, the latest first.
func (h History) Ended() History {
	ended := slices.DeleteFunc(slices.Clone(h), func(m *v1.VirtualMachineMigration) bool {
		return !m.Status.Phase.Ended()
	})
	slices.SortFunc(ended, func(a, b *v1.VirtualMachineMigration) int {
		return b.Status.EndTime.Compare(a.Status.EndTime.Time)
	})
	return ended
}

// Attempts returns the latest attempt to move a VM out of its present pod for that cause, which
// is nil if there was none, and the next. Whoever works the next out from the same history, or
// from an older one, gets a name that is taken, so it is made once.
func (h History) Attempts(vm *v1.VirtualMachine, cause string) (latest, next *v1.VirtualMachineMigration) {
	prefix, number := fmt.Sprintf("%s-%s-", vm.Status.PodName, strings.ToLower(cause)), 0
	for _, m := range h {
		suffix, ours := strings.CutPrefix(m.Name, prefix)
		if n, err := strconv.Atoi(suffix); ours && err == nil && n > number {
			latest, number = m, n
		}
	}
	return latest, New(vm, prefix+strconv.Itoa(number+1), cause)
}

// New returns a migration of a VM to any other node.
func New(vm *v1.VirtualMachine, name, cause string) *v1.VirtualMachineMigration {
	return &v1.VirtualMachineMigration{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: vm.Namespace, Name: name, OwnerReferences: pod.OwnedBy(vm),
			Labels: map[string]string{v1.LabelMigrationCause: cause},
		},
		Spec: v1.VirtualMachineMigrationSpec{VMName: vm.Name},
	}
}

// Ready reports whether a VM is in a state in which a migration could begin.
func Ready(vm *v1.VirtualMachine) bool {
	return vm.Status.Phase == vm.Status.RestingPhase() && vm.Status.Migration == nil &&
		vm.Status.Reason() != v1.ReasonRunnerUnreachable
}

// Unmovable returns why a VM cannot leave its node, or "" if it can.
func Unmovable(vm *v1.VirtualMachine) string {
	if c := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionUnmovable); c != nil {
		return c.Message
	}
	return ""
}

// IgnoreRace drops the error of a write to an object that has changed or gone. The cache is
// about to hear of that, which starts another pass.
func IgnoreRace(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
