package migration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// waiting is a migration of a VM of the same name, given as NAMESPACE/NAME.
func waiting(name, from string, edits ...func(*entry)) entry {
	namespace, name, _ := strings.Cut(name, "/")
	e := entry{
		name: types.NamespacedName{Namespace: namespace, Name: name}, vm: name, from: from, ready: true, created: epoch,
	}
	for _, edit := range edits {
		edit(&e)
	}
	return e
}

func cause(c string) func(*entry) { return func(e *entry) { e.cause = c } }

func placed(to string, turn v1.Turn) func(*entry) {
	return func(e *entry) {
		e.to, e.active, e.ready, e.place = to, true, false, v1.QueuePlace{Turn: turn, Node: to}
	}
}

func TestAssignTurns(t *testing.T) {
	for name, c := range map[string]struct {
		limits  Limits
		entries []entry
		want    []string
	}{
		"a drain comes before a person, and a person before the fleet": {
			Limits{2, 9, 9}, []entry{waiting("a/1", "n1", cause(v1.CauseRebalance)), waiting("a/2", "n1"),
				waiting("a/3", "n1", cause(v1.CauseEviction))},
			[]string{"Wait ClusterLimit", "Reserve", "Reserve"},
		},
		"priority comes before age": {
			Limits{9, 1, 9}, []entry{waiting("a/1", "n1"),
				waiting("a/2", "n1", func(e *entry) { e.priority, e.created = 5, epoch.Add(time.Second) })},
			[]string{"Wait NodeLimit", "Reserve"},
		},
		"a full namespace holds up no other": {
			Limits{9, 9, 1}, []entry{waiting("a/1", "n1"), waiting("a/2", "n2"), waiting("b/1", "n3")},
			[]string{"Reserve", "Wait NamespaceLimit", "Reserve"},
		},
		"the target's node has a limit too": {
			Limits{9, 1, 9}, []entry{waiting("a/1", "n1", placed("n3", v1.TurnReserve)),
				waiting("a/2", "n2", placed("n3", v1.TurnReserve))},
			[]string{"Send", "Reserve NodeLimit"},
		},
		"two that swap nodes do not wait for each other": {
			Limits{9, 1, 9}, []entry{waiting("a/1", "n1", placed("n2", v1.TurnReserve)),
				waiting("a/2", "n2", placed("n1", v1.TurnReserve))},
			[]string{"Send", "Reserve NodeLimit"},
		},
		"a new target on another node needs a new turn": {
			Limits{9, 1, 9}, []entry{waiting("a/1", "n1", placed("n2", v1.TurnSend), func(e *entry) { e.to = "n3" }),
				waiting("a/2", "n4", placed("n3", v1.TurnSend))},
			[]string{"Reserve NodeLimit", "Send"},
		},
		"one that no node has room for takes no slot": {
			Limits{1, 1, 1}, []entry{waiting("a/1", "n1", placed("", v1.TurnReserve), func(e *entry) { e.unschedulable = true }),
				waiting("a/2", "n1")},
			[]string{"Reserve", "Reserve"},
		},
		"nor does one whose VM is not ready, or that is held": {
			Limits{1, 1, 1}, []entry{
				waiting("a/1", "n1", func(e *entry) { e.ready = false }),
				waiting("a/2", "n1", func(e *entry) {
					e.hold = hold{until: epoch.Add(time.Second), reason: "BackOff"}
				}), waiting("a/3", "n1"),
			},
			[]string{"Wait", "Wait BackOff", "Reserve"},
		},
		"one that sent before there was a queue counts": {
			Limits{9, 1, 9}, []entry{waiting("a/1", "n1", placed("n2", ""), func(e *entry) { e.sending = true }),
				waiting("a/2", "n2")},
			[]string{"Send", "Wait NodeLimit"},
		},
		"a VM has one at a time": {
			Limits{9, 9, 9}, []entry{waiting("a/1", "n1"), waiting("a/2", "n1", func(e *entry) { e.vm = "1" })},
			[]string{"Reserve", "Wait WaitingForMigration"},
		},
	} {
		places, _ := assignTurns(c.entries, c.limits, epoch)
		var got []string
		for _, e := range c.entries {
			got = append(got, strings.TrimSpace(fmt.Sprint(places[e.name].Turn, " ", places[e.name].Reason)))
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s: (-want +got)\n%s", name, diff)
		}
	}
}

func TestLimitsHoldAndEveryMigrationEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit, node := rapid.IntRange(1, 3), rapid.SampledFrom([]string{"n1", "n2", "n3"})
		limits := Limits{limit.Draw(t, "cluster"), limit.Draw(t, "node"), limit.Draw(t, "namespace")}
		var entries []entry
		for i := range rapid.IntRange(1, 12).Draw(t, "migrations") {
			entries = append(entries,
				waiting(fmt.Sprint(i%2, "/", i), node.Draw(t, "from"), cause(rapid.SampledFrom(causes).Draw(t, "cause"))))
		}
		for len(entries) > 0 {
			places, _ := assignTurns(entries, limits, epoch)
			var able []int
			nodes, namespaces, all := map[string]int{}, map[string]int{}, 0
			for i := range entries {
				e := &entries[i]
				e.place = places[e.name]
				if e.place.Turn == v1.TurnSend {
					all, namespaces[e.name.Namespace], nodes[e.from] = all+1, namespaces[e.name.Namespace]+1, nodes[e.from]+1
					if e.to != e.from {
						nodes[e.to]++
					}
					if all > limits.Cluster || namespaces[e.name.Namespace] > limits.Namespace ||
						max(nodes[e.from], nodes[e.to]) > limits.Node {
						t.Fatalf("too many send: %v", places)
					}
				}
				if e.place.Turn == v1.TurnSend || e.place.Turn == v1.TurnReserve && e.to == "" {
					able = append(able, i)
				}
			}
			if able == nil {
				t.Fatalf("none can go on: %v", places)
			}
			if i := rapid.SampledFrom(able).Draw(t, "next"); entries[i].to == "" {
				entries[i].to, entries[i].active, entries[i].ready = node.Draw(t, "to"), true, false
			} else {
				entries = append(entries[:i], entries[i+1:]...)
			}
		}
	})
}

func ended(name, cause string, phase v1.MigrationPhase, reason string, ago time.Duration) *v1.VirtualMachineMigration {
	m := New(&v1.VirtualMachine{}, name, cause)
	m.Status.EndTime, m.Status.Queue.Turn = metav1.NewTime(epoch.Add(-ago)), v1.TurnSend
	translate.MigrationPhase(m, phase, reason, "", m.Status.EndTime)
	return m
}

func TestBackOffDoublesUntilASuccess(t *testing.T) {
	h := History{ended("old", v1.CauseEviction, v1.MigrationFailed, "TargetLate", time.Hour),
		ended("good", "", v1.MigrationSucceeded, "Completed", time.Minute)}
	h = append(h, ended("called-off", v1.CauseEviction, v1.MigrationFailed, "Cancelled", 0))
	if got := h.backOff(); got != (hold{}) {
		t.Fatalf("held without a failure: %v", got)
	}
	for _, seconds := range []time.Duration{10, 20, 40, 80, 160, 320, 600, 600} {
		h = append(h, ended("bad", v1.CauseEviction, v1.MigrationFailed, "TargetLate", 0))
		if got := h.backOff().until.Sub(epoch); got != seconds*time.Second {
			t.Errorf("held for %s, want %d s", got, seconds)
		}
	}
}

func TestPruning(t *testing.T) {
	done := func(name, cause string, ago time.Duration) *v1.VirtualMachineMigration {
		return ended(name, cause, v1.MigrationSucceeded, "Completed", ago)
	}
	ancient := done("from-before-the-queue", "", 999*time.Hour)
	ancient.Status.Queue = v1.QueuePlace{}
	h := History{ancient, done("asked-old", "", 25*time.Hour), done("asked", "", 2*time.Hour),
		done("own-old", v1.CauseUpgrade, 2*time.Hour), New(&v1.VirtualMachine{}, "open", "")}
	for i := range maxRetained + 1 {
		h = append(h, done(fmt.Sprint("own-", i), v1.CauseUpgrade, time.Duration(i)*time.Minute))
	}
	for keep, want := range map[time.Duration]string{24 * time.Hour: "own-8 own-old asked-old ", 0: "own-8 own-old "} {
		prune, again := expired(h, keep, epoch)
		got := ""
		for _, m := range prune {
			got += m.Name + " "
		}
		if got != want || again.Sub(epoch) != 53*time.Minute {
			t.Errorf("keeping %s: pruned %q, and next in %s", keep, got, again.Sub(epoch))
		}
	}
}
