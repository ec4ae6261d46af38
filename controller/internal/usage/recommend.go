package usage

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/history"
	"github.com/bellows-vm/bellows/proto/units"
)

// boot is the latest usage history that a runner has reported for one boot.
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
	// again is when to decide again even if nothing changes. Zero means never.
	again time.Duration
}

// decide takes a VM with its defaults and the stored recommendation, either of which may be nil, and the reported
// boots, oldest first.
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

// differs ignores the mere growth of a history, which the runner still has.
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

const (
	cpuStep = units.CPU / 4
	// The margins put the use just under the default targets of autoscaling, 90% and 75%.
	cpuMargin, memoryMargin = 1.15, 1.35
	// A guest that had a process killed was short of memory by an amount that no sample shows.
	startAfterKill, maxAfterKill = 1.25, 2

	mediumAfter, highAfter = 6 * time.Hour, 72 * time.Hour
)

// confidence also returns how far above the peaks the upper bound is put: a short history has
// not seen the highest.
func confidence(watched time.Duration) (v1.Confidence, float64) {
	switch {
	case watched >= highAfter:
		return v1.ConfidenceHigh, 1.25
	case watched >= mediumAfter:
		return v1.ConfidenceMedium, 1.5
	default:
		return v1.ConfidenceLow, 2
	}
}

// sizes returns the recommendation for a guest with its defaults, or nil if the history is empty.
func sizes(use history.Use, g *v1.Guest) *v1.RecommendedSizes {
	if use.Watched <= 0 {
		return nil
	}
	level, headroom := confidence(use.Watched.Duration())
	size := func(cpuShare, memoryShare, headroom, afterKill float64) v1.Size {
		cpu := units.MilliCPU(float64(use.CPUFor(cpuShare)) * cpuMargin * headroom)
		memory := units.Bytes(max(float64(use.MemoryFor(memoryShare))*memoryMargin*headroom,
			float64(use.KilledWith)*afterKill))
		return fit(cpu, memory, g)
	}
	return &v1.RecommendedSizes{
		Min: size(0.5, 0.5, 1, 0),
		// Too little CPU slows a workload, and too little memory kills it.
		Start:      size(0.9, 0.99, 1, startAfterKill),
		Max:        size(0.99, 1, headroom, maxAfterKill),
		Confidence: level,
	}
}

// fit rounds a size up to one that the guest can have, within its minimum and maximum.
func fit(cpu units.MilliCPU, memory units.Bytes, g *v1.Guest) v1.Size {
	cpu = (cpu + cpuStep - 1) / cpuStep * cpuStep
	memory = memory.RoundUp(max(g.Memory(1), 1))
	return v1.Size{
		CPUs:   min(max(v1.CPU(cpu), g.CPUs.Min), g.CPUs.Max),
		Memory: v1.Quantity(min(max(memory, g.Memory(g.MemorySlots.Min)), g.Memory(g.MemorySlots.Max))),
	}
}
