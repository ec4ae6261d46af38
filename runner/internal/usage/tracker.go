package usage

import (
	"sync"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Tracker keeps a VM's Meter and Gauge, and reports both as one Usage. It is safe for concurrent use.
type Tracker struct {
	Meter
	report func(u *runnerapi.Usage, oomKills int64)

	mu        sync.Mutex
	usage     runnerapi.Usage
	gauge     Gauge
	oomKills  int64 // as reported
	resources runnerapi.Resources
	last      Sample
}

// Sample is the guest's signals, and when they arrived.
type Sample struct {
	guestapi.Signals
	At time.Time
}

// NewTracker returns a tracker that calls report after each change that is worth reporting.
func NewTracker(report func(u *runnerapi.Usage, oomKills int64)) *Tracker {
	t := &Tracker{report: report}
	t.Report = func(boot string, records []runnerapi.UsageRecord) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.usage.Boot, t.usage.Records = boot, records
		report(new(t.usage), t.oomKills)
	}
	return t
}

// SetResources records what the guest has confirmed.
func (t *Tracker) SetResources(r runnerapi.Resources) {
	t.Resize(r.CPU)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.resources = r
}

// AddSample may be called many times a second.
func (t *Tracker) AddSample(s guestapi.Signals, bootMemory units.Bytes) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var changed bool
	t.last = Sample{s, time.Now()}
	t.gauge, changed = t.gauge.Observe(t.last.At, s, bootMemory, t.resources)
	if changed {
		t.reportLoad()
	}
}

// Last returns the latest sample, which is zero if there is none, and the load so far.
func (t *Tracker) Last() (Sample, Load) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.last, t.gauge.Load
}

// ClearSample forgets the latest sample, which is stale after a resume.
func (t *Tracker) ClearSample() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = Sample{}
}

// AddFatalOOMKill records the OOM kill that ended the VM, which no sample may have shown.
func (t *Tracker) AddFatalOOMKill() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.gauge = t.gauge.Killed(time.Now(), max(t.gauge.OOMKills, 1), t.resources)
	t.reportLoad()
}

// SetLoad continues from the load of a migration's source.
func (t *Tracker) SetLoad(l Load) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.gauge = Gauge{Load: l}
	t.reportLoad()
}

func (t *Tracker) reportLoad() {
	t.usage.Recent, t.usage.History, t.oomKills = t.gauge.Recent, new(t.gauge.History), t.gauge.OOMKills
	t.report(new(t.usage), t.oomKills)
}
