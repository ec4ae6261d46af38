package stats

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

// Steal sums the steal time that the workload's CPU usage does not include. All Sources share one, so that the sum
// continues from one runner's session to the next.
type Steal struct {
	inUsage   bool
	sinceBoot func() time.Duration

	mu   sync.Mutex
	last stealReading
	sum  units.Micros
}

// stealReading is one reading of /proc/stat.
type stealReading struct {
	at     time.Duration
	stolen units.Micros
	vcpus  int
	used   usage
}

// usage is the workload's CPU time. Readiness probes do not count as load.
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

// stolenBetween returns zero for an impossible change. KVM takes a vCPU's steal time from its host thread, and a
// replugged vCPU has a new thread, so the counter can fall or wrap.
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
