package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/controller/internal/migration"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// rebalancer has nodes that stay above the watermark shed VMs.
type rebalancer struct {
	*Fleet
	// hot has the nodes that are above it. A new leader starts their clocks again.
	hot map[string]heat
}

type heat struct {
	since time.Time
	// said is the latest event, which is not repeated.
	said string
}

func (r *rebalancer) pass(ctx context.Context, now time.Time) error {
	nodes, err := r.nodes(ctx)
	if err == nil {
		err = r.bookMoves(ctx, nodes)
	}
	if err != nil {
		return err
	}
	was := r.hot
	r.hot = map[string]heat{}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if nodes[name].excess(r.Watermark) == (size{}) {
			continue
		}
		h, known := was[name]
		if !known {
			h.since = now
		}
		r.hot[name] = h
		if now.Sub(h.since) >= r.After {
			err = errors.Join(err, r.cool(ctx, nodes[name], nodes, now))
		}
	}
	return err
}

// bookMoves counts the migrations that wait or are under way as done.
func (r *rebalancer) bookMoves(ctx context.Context, nodes map[string]*node) error {
	var list v1.VirtualMachineMigrationList
	if err := r.Client.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	booked := map[client.ObjectKey]bool{}
	for i := range list.Items {
		m, vm := &list.Items[i], &v1.VirtualMachine{}
		key := client.ObjectKey{Namespace: m.Namespace, Name: m.Spec.VMName}
		if !migration.Open(m) || migration.State(m).Reason == v1.ReasonUnschedulable || booked[key] {
			continue
		}
		booked[key] = true
		var g guest
		err := r.Client.Get(ctx, key, vm)
		if err == nil {
			g, err = r.guest(ctx, vm)
		}
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		// A VM is on its new node a moment before its migration ends, and then counts there alone.
		if from := nodes[vm.Status.Node]; err == nil && from != nil && vm.Status.PodName != m.Status.TargetPodName {
			from.weight = from.less(g.weight)
		}
		// A target that has a node is counted among its pods.
		if to := nodes[pinnedTo(m)]; to != nil && m.Status.TargetNode == "" {
			to.weight = to.plus(g.weight)
		}
	}
	return nil
}

func (r *rebalancer) cool(ctx context.Context, n *node, nodes map[string]*node, now time.Time) error {
	guests, err := r.guests(ctx, n.Name, (*v1.VirtualMachine).MayMoveUnasked)
	if err != nil || len(guests) == 0 {
		return err
	}
	guests = slices.DeleteFunc(guests, func(g guest) bool {
		ended := g.history.Ended()
		return !g.movable() || len(ended) > 0 && now.Sub(ended[0].Status.EndTime.Time) < r.CoolDown
	})
	why := fmt.Sprintf("node %s is %.0f%% %s, and the watermark is %.0f%%",
		n.Name, 100*n.fullness(weight{}), strings.ToLower(r.Basis), 100*r.Watermark)
	plan := shed(n, guests, nodes, r.Watermark)
	switch {
	case len(plan) == 0:
		r.say(n, corev1.EventTypeWarning, "CannotRebalance", why,
			"no VMs that may move now, and have somewhere to go, would bring it down")
	case r.Rebalance == DryRun:
		var each []string
		for _, d := range plan {
			each = append(each, fmt.Sprintf("%s to %s", client.ObjectKeyFromObject(d), d.to))
		}
		r.say(n, corev1.EventTypeNormal, "WouldRebalance", why, "a real run would move "+strings.Join(each, ", "))
	default:
		// Its clock starts again, which also gives the cache time to hear of these.
		delete(r.hot, n.Name)
		for _, d := range plan {
			_, m := d.history.Attempts(d.VirtualMachine, v1.CauseRebalance)
			m.Spec.NodeAffinity = v1.OnNode(d.to)
			err = errors.Join(err, r.move(ctx, d.VirtualMachine, m, why+"; the VM goes to node "+d.to))
		}
	}
	return err
}

func (r *rebalancer) say(n *node, kind, reason, why, what string) {
	if h := r.hot[n.Name]; h.said != what {
		r.hot[n.Name] = heat{h.since, what}
		r.Events.Eventf(n.Node, nil, kind, reason, reason, "%.1000s", why+"; "+what)
	}
}

// pinnedTo returns the one node that a migration may go to, if it names one.
func pinnedTo(m *v1.VirtualMachineMigration) string {
	if a := m.Spec.NodeAffinity; a != nil && a.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, f := range term.MatchFields {
				if f.Key == metav1.ObjectNameField && f.Operator == corev1.NodeSelectorOpIn && len(f.Values) == 1 {
					return f.Values[0]
				}
			}
		}
	}
	return ""
}
