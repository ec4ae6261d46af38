// Package history records a guest's measured use in decaying histograms. A runner keeps one for a
// boot, and a ScalingRecommendation keeps one across boots. No method changes its receiver.
package history

import (
	"math"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// HalfLife is the age at which a sample counts half.
	HalfLife = 24 * time.Hour
	// decayStep is long so that rounding takes little from the weights.
	decayStep = time.Hour
	// killRetention is how long an OOM kill is remembered.
	killRetention = 7 * 24 * time.Hour

	cpuUnit    = 10 * units.CPU / 1000
	memoryUnit = 16 * units.MiB
)

// Use is a history of CPU and memory in use.
type Use struct {
	// At is the Unix time up to which the weights have decayed.
	At int64 `json:"at,omitempty"`
	// Watched is the time that all the samples cover, in milliseconds. It does not decay.
	Watched units.Millis `json:"watchedMs,omitempty"`
	// CPU is in units of 10m.
	// +optional
	CPU Histogram `json:"cpu,omitzero"`
	// Memory is in units of 16Mi.
	// +optional
	Memory Histogram `json:"memory,omitzero"`
	// KilledWith is the most memory, in bytes, that the guest had at a recent OOM kill.
	KilledWith units.Bytes `json:"killedWith,omitempty"`
	// KilledAt is the Unix time of the latest OOM kill.
	KilledAt int64 `json:"killedAt,omitempty"`
}

// Sample returns the history of one measurement, which covers the period that ends now.
func Sample(now time.Time, lasted time.Duration, cpu units.MilliCPU, memory units.Bytes) Use {
	return Use{
		At: now.Truncate(decayStep).Unix(), Watched: units.ToMillis(lasted),
		CPU:    single(float64(cpu)/float64(cpuUnit), lasted.Milliseconds()),
		Memory: single(float64(memory)/float64(memoryUnit), lasted.Milliseconds()),
	}
}

// Kill returns the history of one OOM kill in a guest of that memory size.
func Kill(now time.Time, had units.Bytes) Use {
	return Use{At: now.Truncate(decayStep).Unix(), KilledWith: had, KilledAt: now.Unix()}
}

// Plus merges two histories.
func (u Use) Plus(o Use) Use {
	sum := Use{At: max(u.At, o.At), Watched: u.Watched + o.Watched}
	left := func(at int64) float64 { return math.Exp2((float64(at) - float64(sum.At)) / HalfLife.Seconds()) }
	sum.CPU = blend(u.CPU, left(u.At), o.CPU, left(o.At))
	sum.Memory = blend(u.Memory, left(u.At), o.Memory, left(o.At))
	for _, part := range []Use{u, o} {
		if part.KilledAt > sum.At-int64(killRetention.Seconds()) {
			sum.KilledWith, sum.KilledAt = max(sum.KilledWith, part.KilledWith), max(sum.KilledAt, part.KilledAt)
		}
	}
	return sum
}

// CPUFor returns the CPU that was enough for that share of the time, and at most a tenth more.
func (u Use) CPUFor(share float64) units.MilliCPU {
	return units.MilliCPU(math.Ceil(u.CPU.quantile(share) * float64(cpuUnit)))
}

// MemoryFor is the same for memory.
func (u Use) MemoryFor(share float64) units.Bytes {
	return units.Bytes(math.Ceil(u.Memory.quantile(share) * float64(memoryUnit)))
}

// DeepCopyInto lets a Use be part of an API object.
func (u *Use) DeepCopyInto(out *Use) {
	*out = *u
	out.CPU.Weights, out.Memory.Weights = slices.Clone(u.CPU.Weights), slices.Clone(u.Memory.Weights)
}
