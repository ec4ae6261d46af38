package usage

import (
	"math"
	"time"

	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/history"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Tracker keeps a VM's Meter and Gauge, and reports both as one Usage. It is safe for concurrent use.
type Tracker struct {
	Meter
	report func(u *runnerapi.Usage, oomKills int64)
	state  watch.Value[trackerState]
}

type trackerState struct {
	gauge     Gauge
	resources runnerapi.Resources
	last      Sample
	usage     runnerapi.Usage
	oomKills  int64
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
		t.state.Update(func(s *trackerState) {
			s.usage.Boot, s.usage.Records = boot, records
			report(new(s.usage), s.oomKills)
		})
	}
	return t
}

// SetResources records what the guest has confirmed.
func (t *Tracker) SetResources(r runnerapi.Resources) {
	t.Resize(r.CPU)
	t.state.Update(func(s *trackerState) { s.resources = r })
}

// AddSample may be called many times a second.
func (t *Tracker) AddSample(signals guestapi.Signals, bootMemory units.Bytes) {
	t.updateGauge(func(s *trackerState) (Gauge, bool) {
		s.last = Sample{signals, time.Now()}
		return s.gauge.Observe(s.last.At, signals, bootMemory, s.resources)
	})
}

// Last returns the latest sample, which is zero if there is none, and the load so far.
func (t *Tracker) Last() (Sample, Load) {
	s := t.state.Get()
	return s.last, s.gauge.Load
}

// ClearSample forgets the latest sample, which is stale after a resume.
func (t *Tracker) ClearSample() { t.state.Update(func(s *trackerState) { s.last = Sample{} }) }

// AddFatalOOMKill records the OOM kill that ended the VM, which no sample may have shown.
func (t *Tracker) AddFatalOOMKill() {
	t.updateGauge(func(s *trackerState) (Gauge, bool) {
		return s.gauge.Killed(time.Now(), max(s.gauge.OOMKills, 1), s.resources), true
	})
}

// SetLoad continues from the load of a migration's source.
func (t *Tracker) SetLoad(l Load) {
	t.updateGauge(func(*trackerState) (Gauge, bool) { return Gauge{Load: l}, true })
}

func (t *Tracker) updateGauge(next func(*trackerState) (g Gauge, report bool)) {
	t.state.Update(func(s *trackerState) {
		g, report := next(s)
		s.gauge = g
		if report {
			s.usage.Recent, s.usage.History, s.oomKills = g.Recent, &g.History, g.OOMKills
			t.report(new(s.usage), s.oomKills)
		}
	})
}

const (
	// SampleInterval is how often the guest is sampled. It is long because waking an emulated guest is costly.
	SampleInterval = 10 * time.Second
	// minInterval lets a sample that comes a little early end its interval.
	minInterval = SampleInterval * 8 / 10
	// maxInterval bounds the weight of a sample after a gap.
	maxInterval = 6 * SampleInterval
	// fade is the time constant of the moving average in Recent.
	fade = 30 * time.Second
	// reportInterval is the time between reports, unless the load changes by reportThreshold.
	reportInterval = time.Minute
	// oomReportInterval is the least time between reports of OOM kills, which a guest can fake.
	oomReportInterval = time.Second
)

var reportThreshold = runnerapi.Size{CPU: units.CPU / 10, Memory: 64 * units.MiB}

// Load is the part of a Gauge that is reported and migrated. OOMKills counts from the boot.
type Load struct {
	Recent   runnerapi.Size `json:"recent"`
	History  history.Use    `json:"history"`
	OOMKills int64          `json:"oomKills,omitempty"`
}

// Gauge summarizes a guest's signals. It has a bounded size, whatever the guest sends.
type Gauge struct {
	Load
	// The open interval began at since, with first. peak is the most memory in use in it.
	since time.Time
	first guestapi.Activity
	peak  units.Bytes

	reported   Load
	reportedAt time.Time
}

// Observe adds a sample from a guest that has those resources, and says whether to report.
func (g Gauge) Observe(
	now time.Time, s guestapi.Signals, bootMemory units.Bytes, has runnerapi.Resources,
) (_ Gauge, report bool) {
	if s.Activity.OOMKills > g.OOMKills {
		g = g.Killed(now, s.Activity.OOMKills, has)
	}
	g.peak = max(g.peak, inUse(s.Memory, bootMemory, memoryOf(has)))
	// The first sample is always reported, as it makes the number of OOM kills known.
	first := g.since.IsZero()
	lasted := now.Sub(g.since)
	if first {
		g.since, g.first = now, s.Activity
	} else if lasted >= minInterval && s.Activity.At != g.first.At {
		g = g.add(now, min(lasted, maxInterval),
			runnerapi.Size{CPU: cpuBetween(g.first, s.Activity, has.OnlineVCPUs), Memory: g.peak})
		g.since, g.first, g.peak = now, s.Activity, 0
	}
	report = first || g.shouldReport(now)
	if report {
		g.reported, g.reportedAt = g.Load, now
	}
	return g, report
}

// Killed records an OOM kill. kills is the total since the boot.
func (g Gauge) Killed(now time.Time, kills int64, has runnerapi.Resources) Gauge {
	g.OOMKills, g.History = kills, g.History.Plus(history.Kill(now, memoryOf(has)))
	return g
}

func memoryOf(r runnerapi.Resources) units.Bytes { return max(r.PluggedMemory, r.OnlineMemory) }

func (g Gauge) add(now time.Time, lasted time.Duration, use runnerapi.Size) Gauge {
	kept := math.Exp(-lasted.Seconds() / fade.Seconds())
	if g.History.Watched == 0 {
		kept = 0
	}
	g.Recent.CPU = use.CPU + units.MilliCPU(float64(g.Recent.CPU-use.CPU)*kept)
	g.Recent.Memory = use.Memory + units.Bytes(float64(g.Recent.Memory-use.Memory)*kept)
	g.History = g.History.Plus(history.Sample(now, lasted, use.CPU, use.Memory))
	return g
}

func (g Gauge) shouldReport(now time.Time) bool {
	was := g.reported
	switch {
	case g.OOMKills != was.OOMKills && (was.OOMKills == 0 || now.Sub(g.reportedAt) >= oomReportInterval):
		return true
	case g.History.Watched == was.History.Watched:
		return false
	}
	return was.History.Watched == 0 || now.Sub(g.reportedAt) >= reportInterval ||
		max(g.Recent.CPU-was.Recent.CPU, was.Recent.CPU-g.Recent.CPU) >= reportThreshold.CPU ||
		max(g.Recent.Memory-was.Recent.Memory, was.Recent.Memory-g.Recent.Memory) >= reportThreshold.Memory
}

// Between returns what a guest that has those resources has used from one sample to another.
func Between(from, to guestapi.Signals, bootMemory units.Bytes, has runnerapi.Resources) runnerapi.Use {
	most := memoryOf(has)
	return runnerapi.Use{
		CPU: cpuBetween(from.Activity, to.Activity, has.OnlineVCPUs), Memory: inUse(to.Memory, bootMemory, most),
		Cache: min(max(to.Memory.Cache, 0), most),
	}
}

// inUse is the memory that the guest cannot do without, which leaves out its cache.
func inUse(m guestapi.MemoryUse, boot, most units.Bytes) units.Bytes {
	bounded := func(b units.Bytes) units.Bytes { return min(max(b, 0), most) }
	return bounded(boot+bounded(m.HotplugMemory)-bounded(m.Available)) + bounded(m.Swapped)
}

// cpuBetween leaves out the time for which the guest was throttled: the host was not used then.
func cpuBetween(from, to guestapi.Activity, vcpus int) units.MilliCPU {
	elapsed := float64(to.At) - float64(from.At)
	if elapsed <= 0 {
		return 0
	}
	cores := (float64(to.CPUUsed) - float64(from.CPUUsed)) / elapsed
	return units.MilliCPU(min(max(cores, 0), float64(vcpus)) * float64(units.CPU))
}
