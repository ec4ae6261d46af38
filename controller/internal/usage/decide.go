package usage

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/history"
)

// boot is the newest that a runner has said of one boot's use.
type boot struct {
	id    string
	use   history.Use
	ended bool
}

// outcome is what to do about a VM's recommendation.
type outcome struct {
	// write is nil unless the change is worth a write.
	write  *v1.ScalingRecommendation
	remove bool
	// again is when to look even if nothing changes. Zero is never.
	again time.Duration
}

// decide takes a VM with its defaults and the stored object, either of which may be nil, and
// the boots that have been heard of, oldest first.
func decide(
	now time.Time, grace time.Duration, vm *v1.VirtualMachine, stored *v1.ScalingRecommendation, boots []boot,
) (o outcome) {
	selected := vm != nil && vm.Status.Policy != nil
	was := stored
	if was == nil {
		was = &v1.ScalingRecommendation{}
	}
	if stored == nil && !selected || was.History != nil && was.History.FormatVersion > v1.UseHistoryFormat {
		return o
	}
	next := was.DeepCopy()
	next.History, next.Recommended = fold(was.History, boots), nil
	if selected {
		next.UnusedSince = nil
		if vm.Status.Policy.Mode != v1.ModeObserve {
			next.Recommended = sizes(total(next.History), &vm.Spec.Guest)
		}
	} else {
		if next.UnusedSince == nil {
			next.UnusedSince = &metav1.Time{Time: now}
		}
		o.again = next.UnusedSince.Add(grace).Sub(now)
		if o.again <= 0 {
			return outcome{remove: true}
		}
	}
	ended := len(boots) > 0 && boots[len(boots)-1].ended
	if differs(was, next) || ended && !equality.Semantic.DeepEqual(was.History, next.History) {
		o.write = next
	}
	return o
}

// differs leaves out the growth of a history, which the runner keeps meanwhile.
func differs(a, b *v1.ScalingRecommendation) bool {
	if !equality.Semantic.DeepEqual(a.Recommended, b.Recommended) || !a.UnusedSince.Equal(b.UnusedSince) {
		return true
	}
	if a.History == nil || b.History == nil {
		return a.History != b.History
	}
	before, _ := confidence(total(a.History).Watched.Duration())
	after, _ := confidence(total(b.History).Watched.Duration())
	return before != after || a.History.Boot != b.History.Boot
}

// fold counts each boot once, however often it is given.
func fold(stored *v1.UseHistory, boots []boot) *v1.UseHistory {
	if len(boots) == 0 {
		return stored
	}
	h := v1.UseHistory{}
	if stored != nil {
		h = *stored
	}
	h.FormatVersion = v1.UseHistoryFormat
	for _, b := range boots[max(slices.IndexFunc(boots, func(b boot) bool { return b.id == h.Boot }), 0):] {
		if b.id != h.Boot {
			h.Earlier, h.Boot, h.Latest = h.Earlier.Plus(h.Latest), b.id, b.use
		} else if b.use.Watched >= h.Latest.Watched {
			h.Latest = b.use
		}
	}
	return &h
}

func total(h *v1.UseHistory) history.Use {
	if h == nil {
		return history.Use{}
	}
	return h.Earlier.Plus(h.Latest)
}
