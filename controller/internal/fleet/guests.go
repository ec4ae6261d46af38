package fleet

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/migration"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// guest is a VM that has a pod on a node.
type guest struct {
	*v1.VirtualMachine
	pod     *corev1.Pod
	history migration.History
	weight
}

// guests returns the VMs on a node that keep is true of.
func (f *Fleet) guests(
	ctx context.Context, node string, keep func(*v1.VirtualMachine) bool,
) (guests []guest, err error) {
	var list v1.VirtualMachineList
	if err := f.Client.List(ctx, &list, client.MatchingFields{byNode: node}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	for i := range list.Items {
		if !keep(&list.Items[i]) {
			continue
		}
		switch g, err := f.guest(ctx, list.Items[i].DeepCopy()); {
		case client.IgnoreNotFound(err) != nil:
			return nil, err
		case err == nil:
			guests = append(guests, g)
		}
	}
	return guests, nil
}

func (f *Fleet) guest(ctx context.Context, vm *v1.VirtualMachine) (g guest, err error) {
	vm.Default()
	g = guest{VirtualMachine: vm, pod: &corev1.Pod{}}
	if err := f.Client.Get(ctx, client.ObjectKey{Namespace: vm.Namespace, Name: vm.Status.PodName}, g.pod); err != nil {
		return g, err
	}
	g.weight = f.weigh(g.pod)
	g.history, err = migration.HistoryOf(ctx, f.Client, vm)
	return g, err
}

// movable reports whether a migration to another node could begin now.
func (g guest) movable() bool {
	return migration.Ready(g.VirtualMachine) && migration.Unmovable(g.VirtualMachine) == "" &&
		len(g.history.Open()) == 0 &&
		g.pod.DeletionTimestamp == nil
}

// importance orders VMs by class and then by priority, the one to disturb first being the least.
func importance(a, b guest) int {
	priority := func(g guest) int32 { return *cmp.Or(g.pod.Spec.Priority, new(int32)) }
	return cmp.Or(cmp.Compare(a.Spec.ServiceClass.Rank(), b.Spec.ServiceClass.Rank()),
		cmp.Compare(priority(a), priority(b)))
}

// cost is the memory that moving them would copy.
func cost(guests ...guest) (bytes int64) {
	for _, g := range guests {
		if m := g.Status.MemorySize; m != nil {
			bytes += m.Value()
		}
	}
	return bytes
}

// cheapest returns guests whose relief adds up to excess, or nil if all together have too little.
// It takes none of an importance that it can do without, and then copies little memory: the
// better of the cheapest one that is enough alone, and of the cheapest few.
func cheapest(guests []guest, excess size, relief func(guest) size) []guest {
	enough := func(set []guest) bool {
		left := excess
		for _, g := range set {
			left = left.Sub(relief(g))
		}
		return left == size{}
	}
	guests = slices.SortedFunc(slices.Values(guests), func(a, b guest) int {
		return cmp.Or(importance(a, b), cmp.Compare(cost(a), cost(b)), cmp.Compare(a.reserved.CPU, b.reserved.CPU),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	n := 0
	for ; !enough(guests[:n]); n++ {
		if n == len(guests) {
			return nil
		}
	}
	few := slices.Clone(guests[:n])
	for i := n - 1; i >= 0; i-- {
		if without := slices.Delete(slices.Clone(few), i, i+1); enough(without) {
			few = without
		}
	}
	for _, g := range guests {
		if n > 0 && importance(g, guests[n-1]) <= 0 && enough([]guest{g}) && len(few) > 1 && cost(g) <= cost(few...) {
			return []guest{g}
		}
	}
	return few
}
