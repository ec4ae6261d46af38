package migration

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/controller/internal/kube"
	"github.com/bellows-vm/bellows/internal/driver"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Limits are how many migrations may run at once.
type Limits struct{ Cluster, Node, Namespace int }

// causes is the order in which migrations are served. The empty one is a person's.
var causes = []string{v1.CauseEviction, "", v1.CauseNoRoomToGrow, v1.CauseMakeRoom, v1.CauseRebalance, v1.CauseUpgrade}

// entry is a migration that has not ended.
type entry struct {
	name     types.NamespacedName
	vm       string
	cause    string
	priority int32
	created  time.Time
	place    v1.QueuePlace
	// to is empty until the target has a node.
	from, to string
	// ready means that the VM could begin, and active that it has begun this migration.
	ready, active bool
	// unplaceable means that no node has room for the target.
	unplaceable bool
	// sending is what the VM says, which matters for a migration from before there was a queue.
	sending bool
	hold    hold
}

// hold keeps a migration from beginning until some time.
type hold struct {
	until           time.Time
	reason, message string
}

func (e entry) maySend() bool {
	return e.sending || e.place.Turn == v1.TurnSend && (e.to == "" || e.place.Node == e.to)
}

// takesSlot leaves out what cannot go on, so that it holds up nothing that can.
func (e entry) takesSlot() bool {
	return e.maySend() || e.active && !e.unplaceable || e.place.Turn.Begun() && e.ready
}

func rank(cause string) int {
	if i := slices.Index(causes, cause); i >= 0 {
		return i
	}
	return len(causes)
}

func order(a, b entry) int {
	return cmp.Or(cmp.Compare(rank(a.cause), rank(b.cause)), cmp.Compare(b.priority, a.priority),
		a.created.Compare(b.created), cmp.Compare(a.name.String(), b.name.String()))
}

// assignTurns returns the place of each migration and, unless zero, when that changes by itself.
func assignTurns(
	entries []entry, limits Limits, now time.Time,
) (places map[types.NamespacedName]v1.QueuePlace, again time.Time) {
	entries, places = slices.SortedFunc(slices.Values(entries), order), map[types.NamespacedName]v1.QueuePlace{}
	begun, sending, busy := tally{}, tally{}, map[types.NamespacedName]string{}
	for _, e := range entries {
		if e.takesSlot() {
			begun.add(e)
		}
		if e.maySend() {
			sending.add(e)
		}
		if e.active || e.place.Turn.Begun() {
			busy[types.NamespacedName{Namespace: e.name.Namespace, Name: e.vm}] = e.name.Name
		}
	}
	for _, e := range entries {
		place, vm := v1.QueuePlace{Turn: v1.TurnWait}, types.NamespacedName{Namespace: e.name.Namespace, Name: e.vm}
		switch begins := e.active || e.place.Turn.Begun(); {
		case e.maySend():
			place = v1.QueuePlace{Turn: v1.TurnSend, Node: cmp.Or(e.to, e.place.Node)}
		case begins && e.to == "":
			place.Turn = v1.TurnReserve
		case begins:
			place.Turn = v1.TurnReserve
			place.Reason, place.Message = sending.full(e, limits)
			if place.Reason == "" {
				place.Turn, place.Node = v1.TurnSend, e.to
				sending.add(e)
			}
		case busy[vm] != "":
			behind := driver.QueuedBehind(busy[vm])
			place.Reason, place.Message = behind.Reason, behind.Message
		case !e.ready:
			// The VM's reconciler knows why.
		case now.Before(e.hold.until):
			place.Reason, place.Message, again = e.hold.reason, e.hold.message, kube.Earliest(again, e.hold.until)
		default:
			place.Reason, place.Message = begun.full(e, limits)
			if place.Reason == "" {
				place.Turn, busy[vm] = v1.TurnReserve, e.name.Name
				begun.add(e)
			}
		}
		places[e.name] = place
	}
	return places, again
}

// scope is something that has a limit.
type scope struct{ reason, name string }

// tally counts the migrations in each scope.
type tally map[scope]int

func (e entry) scopes() []scope {
	scopes := []scope{{v1.ReasonNodeLimit, e.from}, {v1.ReasonNamespaceLimit, e.name.Namespace},
		{v1.ReasonClusterLimit, ""}}
	if e.to != "" && e.to != e.from {
		scopes = slices.Insert(scopes, 1, scope{v1.ReasonNodeLimit, e.to})
	}
	return scopes
}

func (t tally) add(e entry) {
	for _, s := range e.scopes() {
		t[s]++
	}
}

// full names a limit that leaves no slot for e. It does not say who has the slots, or every
// migration that ends would rewrite all that wait.
func (t tally) full(e entry, limits Limits) (reason, message string) {
	for _, s := range e.scopes() {
		limit, where := limits.Cluster, "the cluster"
		switch s.reason {
		case v1.ReasonNodeLimit:
			limit, where = limits.Node, "node "+s.name
		case v1.ReasonNamespaceLimit:
			limit, where = limits.Namespace, "namespace "+s.name
		}
		if t[s] >= limit {
			return s.reason, fmt.Sprintf("%s is at its limit of %d at a time", where, limit)
		}
	}
	return "", ""
}
