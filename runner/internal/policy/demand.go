package policy

import (
	"math"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// margin keeps a VM whose use is near the edge of a step from oscillating across it.
	margin = 1.1
	// lookAhead is how many times its recent growth an allocation is expected to grow further.
	lookAhead = 3
	// heavyWaiting is a fraction of time.
	heavyWaiting = 0.5
	// What follows a shrink within these times is blamed on it.
	cpuProbation    = 10 * time.Second
	memoryProbation = 30 * time.Second
	// crashWindow is more than the longest back-off of a crash-looping workload.
	crashWindow = 10 * time.Minute
	// A guest that thrashes for starvedAfter with almost no memory left will not recover.
	starvedAfter  = 2 * time.Second
	starvedMemory = 24 * units.MiB
)

// demand is what the load asks of one resource, in whole steps within the bounds.
type demand[T scaling.Amount] struct {
	// The VM grows to need, and does not shrink below keep.
	need, keep T
	// why explains need. It is called only for a change.
	why func() *runnerapi.Problem
}

func (s *State) demands(set *scaling.Settings) (demand[units.MilliCPU], demand[units.Bytes]) {
	cpu, memory := s.cpuDemand(set), s.memoryDemand(set)
	if set.Together {
		cpuAlone, memoryAlone := cpu, memory
		cpu = matching(cpu, set.CPU, memoryAlone, set.Memory)
		memory = matching(memory, set.Memory, cpuAlone, set.CPU)
	}
	cpu.need, cpu.keep = fit(cpu.need, set.CPU), fit(cpu.keep, set.CPU)
	memory.need, memory.keep = fit(memory.need, set.Memory), fit(memory.keep, set.Memory)
	return cpu, memory
}

func (s *State) cpuDemand(set *scaling.Settings) demand[units.MilliCPU] {
	recent := s.Load.sustained()
	use := max(recent.Use, s.Load.Smooth)
	need := scale(units.CPU, max(recent.Want, use)/set.CPU.Target.Fraction())
	return demand[units.MilliCPU]{need: need, keep: need, why: func() *runnerapi.Problem {
		if recent.Want > use {
			return runnerapi.Problemf(runnerapi.ReasonCPUPressure,
				"the workload uses %.2f CPUs, and waits for one %s of the time",
				use, percent(recent.Waiting))
		}
		return runnerapi.Problemf(runnerapi.ReasonCPUUse, "the workload uses %.2f CPUs, and the target is %s",
			use, set.CPU.Target)
	}}
}

func (s *State) memoryDemand(set *scaling.Settings) demand[units.Bytes] {
	used, f, rise := s.Load.used(), s.Floors, s.Load.Rise
	steady := scale(used, 1/set.Memory.Target.Fraction())
	d := demand[units.Bytes]{need: steady, why: func() *runnerapi.Problem {
		return runnerapi.Problemf(runnerapi.ReasonMemoryUse, "the guest uses %s, and the target is %s",
			formatMiB(used), set.Memory.Target)
	}}
	raise := func(need units.Bytes, why func() *runnerapi.Problem) {
		if need > d.need {
			d.need, d.why = need, why
		}
	}
	raise(used+lookAhead*rise, func() *runnerapi.Problem {
		return runnerapi.Problemf(runnerapi.ReasonMemoryRising, "the guest uses %s, of which it has just allocated %s",
			formatMiB(used), formatMiB(rise))
	})
	if s.Load.Smooth >= idleCPU {
		raise(f.Cache, func() *runnerapi.Problem {
			return runnerapi.Problemf(runnerapi.ReasonWorkingSet, "the workload is rereading files that no longer fit in memory")
		})
	}
	if s.Load.WaitsAt > 0 {
		raise(s.Load.WaitsAt+1, func() *runnerapi.Problem {
			return runnerapi.Problemf(runnerapi.ReasonAllocationWaiting, "the guest uses %s, and the workload waits for more",
				formatMiB(used))
		})
	}
	if s.Now < f.KilledUntil {
		raise(f.Killed, func() *runnerapi.Problem {
			return runnerapi.Problemf(runnerapi.ReasonOOMKill, "the guest ran out of memory and killed a process")
		})
	}
	d.keep = max(d.need, scale(steady, margin))
	return d
}

// matching raises a demand to as many steps as another has. A demand that its minimum meets counts as no steps.
func matching[T, O scaling.Amount](
	d demand[T], r scaling.Resource[T], other demand[O], of scaling.Resource[O],
) demand[T] {
	steps := func(amount O) T {
		if amount <= of.Min {
			return 0
		}
		return T((min(amount, of.Max) + of.Step - 1) / of.Step)
	}
	if need := steps(other.need) * r.Step; need > d.need {
		d.need, d.why = need, other.why
	}
	d.keep = max(d.keep, steps(other.keep)*r.Step)
	return d
}

// shrinkHarm describes, for each resource, any harm that a recent shrink may have done.
func (s *State) shrinkHarm(killed, restarted, refaulting bool) (cpu, memory string) {
	switch {
	case !s.Memory.onProbation(s.Now, memoryProbation):
	case killed:
		memory = "the guest ran out of memory"
	case restarted:
		memory = "the workload was restarted"
	case refaulting:
		memory = "the workload's files no longer fit in memory"
	case s.Memory.Has == s.Memory.Target && s.Load.stalledFor(s.Memory.Shrunk.At) >= time.Second:
		memory = "the workload stalled on memory"
	}
	switch recent := s.Load.sustained(); {
	case !s.CPU.onProbation(s.Now, cpuProbation):
	case restarted:
		cpu = "the workload was restarted"
	case recent.Want > recent.Use && recent.Waiting >= heavyWaiting:
		cpu = "the workload queued for CPU"
	}
	return cpu, memory
}

// starved reports whether a guest that can get no more memory is thrashing. Its kernel would eventually kill a process,
// but can take minutes.
func (s *State) starved(set *scaling.Settings) bool {
	has := s.Memory.Has
	return has >= s.Ceiling(set) && s.Memory.Target == has && s.Load.Memory.Available < starvedMemory+has/100 &&
		s.Load.stalledFor(0) >= starvedAfter
}

// fit rounds an amount up to a step, within the bounds.
func fit[T scaling.Amount](amount T, r scaling.Resource[T]) T {
	if amount <= r.Min {
		return r.Min
	}
	return min((amount+r.Step-1)/r.Step*r.Step, r.Max)
}

func scale[T scaling.Amount](amount T, factor float64) T {
	return T(math.Round(float64(amount) * factor))
}

const (
	// refaultThreshold is more than the occasional refaults of a program's own pages.
	refaultThreshold = 16 * units.MiB
	// idleCPU, in cores, is too little to be reading a working set.
	idleCPU = 0.05
	// There is no way to tell whether a cache is still used, so every few windows part of it is given up as a test.
	probeWindows, probeDivisor = 4, 8
	killedHold                 = 5 * time.Second
)

// floors are lower bounds on memory that come from events rather than from measured use.
type floors struct {
	// Cache holds the working set of files, and was last changed at CacheAt.
	Cache   units.Bytes   `json:"cache"`
	CacheAt time.Duration `json:"cacheAt"`
	// Killed is what an OOM kill has shown the workload to need.
	Killed      units.Bytes   `json:"killed"`
	KilledUntil time.Duration `json:"killedUntil"`
}

// update reports whether the working set has just turned out not to fit.
func (f *floors) update(s *State, set *scaling.Settings, killed bool) (refaulting bool) {
	l, has := &s.Load, s.Memory.Has
	if killed {
		f.Killed, f.KilledUntil = 2*has, s.Now+killedHold
	}

	refaulting = l.Missing >= refaultThreshold
	switch {
	case refaulting:
		fits := scale(l.used()+l.Memory.Cache+l.Missing, 1/set.CacheTarget.Fraction())
		f.Cache, f.CacheAt, l.Missing = max(f.Cache, fits), s.Now, 0
	case fit(f.Cache, set.Memory) >= s.Memory.Goal && s.Now >= f.CacheAt+probeWindows*set.Memory.ShrinkAfter.Duration():
		f.Cache, f.CacheAt = f.Cache-f.Cache/probeDivisor, s.Now
	}
	return refaulting
}

func (l *load) kernelFull() units.Percent {
	total := l.Activity.KernelTotal
	return percent(float64(total-l.Activity.KernelAvailable) / float64(max(total, 1)))
}
