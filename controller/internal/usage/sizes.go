package usage

import (
	"time"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/history"
	"github.com/bellows-vm/bellows/proto/units"
)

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

// sizes returns what follows from a history for a guest whose defaults are filled in, or nil if
// the history is empty.
func sizes(use history.Use, g *v1.Guest) *v1.RecommendedSizes {
	if use.Watched <= 0 {
		return nil
	}
	level, room := confidence(use.Watched.Duration())
	size := func(cpuShare, memoryShare, room, afterKill float64) v1.Size {
		cpu := units.MilliCPU(float64(use.CPUFor(cpuShare)) * cpuMargin * room)
		memory := units.Bytes(max(float64(use.MemoryFor(memoryShare))*memoryMargin*room, float64(use.KilledWith)*afterKill))
		return fit(cpu, memory, g)
	}
	return &v1.RecommendedSizes{
		Min: size(0.5, 0.5, 1, 0),
		// Too little CPU slows a workload, and too little memory kills it.
		Start:      size(0.9, 0.99, 1, startAfterKill),
		Max:        size(0.99, 1, room, maxAfterKill),
		Confidence: level,
	}
}

// fit returns the least size that the guest can have with so much, or else the most.
func fit(cpu units.MilliCPU, memory units.Bytes, g *v1.Guest) v1.Size {
	cpu = (cpu + cpuStep - 1) / cpuStep * cpuStep
	memory = memory.RoundUp(max(g.Memory(1), 1))
	return v1.Size{
		CPUs:   min(max(v1.CPU(cpu), g.CPUs.Min), g.CPUs.Max),
		Memory: v1.Quantity(min(max(memory, g.Memory(g.MemorySlots.Min)), g.Memory(g.MemorySlots.Max))),
	}
}
