package probe

import (
	"time"

	"github.com/bellows-vm/bellows/proto/units"
)

// descriptorRatio is the size of a page over that of the kernel's record of it.
const descriptorRatio = 64

// stopwatch finds, in readings of a guest's memory, the time from each crossing of the
// threshold until the VM has one more slot.
type stopwatch struct {
	Request
	Result
	// plugged is the memory beyond Boot after the last growth, in whole slots.
	plugged units.Bytes
	// crossed is zero while use is under the threshold.
	crossed time.Time
}

// reading is the state of a guest's memory.
type reading struct {
	plugged, available units.Bytes
}

func (s *stopwatch) growths() int { return len(s.Took) + s.Early }

// headroom is what may still be allocated under the threshold. The kernel's records of
// hot-plugged pages do not count as use.
func (s *stopwatch) headroom(r reading) units.Bytes {
	size := s.Boot + r.plugged
	used := size - r.plugged/descriptorRatio - r.available
	return units.Bytes(float64(size)*s.Target.Fraction()) - used
}

// observe takes a reading that follows an allocation which started at began. That is the
// earliest that it can have crossed the threshold, so a sample errs on the long side.
func (s *stopwatch) observe(r reading, began, now time.Time) {
	switch {
	case r.plugged != s.plugged:
		s.observePlugged(r.plugged, now)
	case s.headroom(r) >= 0:
		// Free pages are unavailable for a moment while they are reported to the host,
		// which looks like a crossing until they are back.
		s.crossed = time.Time{}
	case s.crossed.IsZero():
		s.crossed = began
	}
}

func (s *stopwatch) observePlugged(plugged units.Bytes, now time.Time) {
	if plugged < s.plugged+s.Slot {
		return
	}
	if s.crossed.IsZero() {
		s.Early++
	} else {
		s.Took = append(s.Took, now.Sub(s.crossed))
	}
	// Rounding up keeps the rest of a growth by several slots from counting as another.
	s.plugged, s.crossed = plugged.RoundUp(s.Slot), time.Time{}
}
