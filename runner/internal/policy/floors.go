package policy

import (
	"time"

	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// refaultThreshold is more than the odd refault of a program's own pages.
	refaultThreshold = 16 * units.MiB
	// idleCPU, in cores, is too little to be reading a working set.
	idleCPU = 0.05
	// Nothing tells whether a cache is still read, so every few windows a part of it is risked.
	probeWindows, probeDivisor = 4, 8
	killedHold                 = 5 * time.Second
)

// floors are sizes of memory that events have called for, as opposed to the use of it.
type floors struct {
	// Cache holds the working set of files, and was last changed at CacheAt.
	Cache   units.Bytes   `json:"cache"`
	CacheAt time.Duration `json:"cacheAt"`
	// Killed makes room for what an OOM kill has shown the workload to need.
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
