package policy

import (
	"time"

	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// missingEnough is more than the odd refault of a program's own pages.
	missingEnough = 16 * units.MiB
	// idleCPU, in cores, is too little to be reading a working set.
	idleCPU = 0.05
	// Nothing tells whether a cache is still read, so every few windows a part of it is risked.
	probeWindows, probeDivisor = 4, 8
	// kernelWait is how long the guest has to report kernel memory that was added.
	kernelWait = 2 * time.Second
	killedHold = 5 * time.Second
)

// floors are sizes of memory that events have called for, as opposed to the use of it.
type floors struct {
	// Cache holds the working set of files, and was last changed at CacheAt.
	Cache   units.Bytes   `json:"cache"`
	CacheAt time.Duration `json:"cacheAt"`
	// Kernel, until the VM has it, adds memory for the kernel. It was set at KernelAt.
	Kernel   units.Bytes   `json:"kernel"`
	KernelAt time.Duration `json:"kernelAt"`
	// KernelKept keeps such memory from being taken while it is in use.
	KernelKept units.Bytes `json:"kernelKept"`
	// Killed makes room for what an OOM kill has shown the workload to need.
	Killed      units.Bytes   `json:"killed"`
	KilledUntil time.Duration `json:"killedUntil"`
}

// update reports whether the working set has just turned out not to fit.
func (f *floors) update(s *State, set *scaling.Settings, boot units.Bytes, killed bool) (refaulting bool) {
	l, has := &s.Load, s.Memory.Has
	if killed {
		f.Killed, f.KilledUntil = 2*has, s.Now+killedHold
	}

	switch refaulting = l.Missing >= missingEnough; {
	case refaulting:
		fits := scale(l.used()+l.Memory.Cache+l.Missing, 1/set.CacheTarget.Fraction())
		f.Cache, f.CacheAt, l.Missing = max(f.Cache, fits), s.Now, 0
	case fit(f.Cache, set.Memory) >= s.Memory.Goal && s.Now >= f.CacheAt+probeWindows*set.Memory.ShrinkAfter.Duration():
		f.Cache, f.CacheAt = f.Cache-f.Cache/probeDivisor, s.Now
	}

	switch {
	case !l.kernelShort():
		f.Kernel = 0
	case f.Kernel > has:
		f.KernelAt = s.Now
	case l.HeardAt >= f.KernelAt+kernelWait || f.Kernel == 0:
		f.Kernel, f.KernelAt = has+l.Activity.KernelTotal/2, s.Now
	}
	if f.KernelKept = 0; l.Activity.KernelTotal > boot {
		f.KernelKept = l.Other * 5 / 3
	}
	return refaulting
}

// kernelShort reports whether the kernel is running out of memory for its own data. Memory
// that is added for it may never go again, so a workload that merely has its pages there
// counts only when next to nothing is left.
func (l *load) kernelShort() bool {
	total, available := l.Activity.KernelTotal, l.Activity.KernelAvailable
	return available < total/4 && l.Other > total/2 || available < total/25 && l.Elsewhere > total/4
}

func (l *load) kernelFull() units.Percent {
	total := l.Activity.KernelTotal
	return percent(float64(total-l.Activity.KernelAvailable) / float64(max(total, 1)))
}
