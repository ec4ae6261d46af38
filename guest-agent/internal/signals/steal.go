package signals

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// stealLag is how late the kernel may count stolen time, which it does when the vCPU runs again.
const stealLag = 250 * time.Millisecond

// Steal sums the time that the host has kept the vCPUs waiting and that the workload's usage
// leaves out. All Sources share one, so that the sum goes on from one to the next.
type Steal struct {
	inUsage   bool
	sinceBoot func() time.Duration

	mu   sync.Mutex
	last stealReading
	sum  units.Micros
}

// stealReading is what /proc/stat said at some time since boot.
type stealReading struct {
	at     time.Duration
	stolen units.Micros
	vcpus  int
	used   usage
}

// usage is the CPU time of the workload. That of its readiness probes is no load.
type usage struct{ load, probes units.Micros }

// NewSteal takes the kernel's command line.
func NewSteal(cmdline string) *Steal {
	return &Steal{inUsage: slices.Contains(strings.Fields(cmdline), guestapi.StealInUsageArg), sinceBoot: bootClock()}
}

// total reads /proc/stat under the lock, which keeps the readings in order.
func (s *Steal) total(readStat func() ([]byte, error), used usage) (units.Micros, error) {
	if s.inUsage {
		return 0, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stat, err := readStat()
	if err != nil {
		return s.sum, err
	}
	now := stealReading{at: s.sinceBoot(), used: used}
	now.stolen, now.vcpus = procfs.Stolen(stat)
	s.sum += stolenBetween(s.last, now)
	s.last = now
	return s.sum, nil
}

// stolenBetween is zero for a change that cannot be stolen time. KVM takes a vCPU's steal from
// its thread, and a vCPU that is plugged again has a new one: then the counter falls or wraps.
func stolenBetween(before, after stealReading) units.Micros {
	most := units.ToMicros(after.at-before.at+stealLag) * units.Micros(max(before.vcpus, after.vcpus))
	change := after.stolen - before.stolen
	if change < 0 || change > most {
		return 0
	}
	load, probes := max(after.used.load-before.used.load, 0), after.used.probes-before.used.probes
	if probes > 0 {
		return units.Micros(float64(change) * float64(load) / float64(load+probes))
	}
	return change
}
