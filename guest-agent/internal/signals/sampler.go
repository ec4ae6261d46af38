package signals

import (
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// gauges are the guest's statistics, from the cheapest to the costliest.
type gauges interface {
	probe() probe
	memory() procfs.Meminfo
	// activity leaves out the time and the kernel's memory.
	activity() guestapi.Activity
	kernelMemory() (total, available units.Bytes)
	// waiting reports whether the workload waits for memory.
	waiting() bool
	// oneCPU reports whether only one vCPU is online.
	oneCPU() bool
}

// probe tells whether a sample is worth taking. Free memory alone would not: it stands
// still while an allocation pushes the cache out.
type probe struct {
	total, free units.Bytes
	cpuUsed     units.Micros
}

// sampler reads as little of the gauges as the schedule lets it.
type sampler struct {
	gauges     gauges
	bootMemory units.Bytes
	schedule   schedule
	loan       loan
	sent       guestapi.Signals
	// probed is from the last look, and sampled from the last that went on to memory.
	probed, sampled probe
	probedAt        time.Duration
	// twitched means that the last probe found that the workload had run, however briefly.
	twitched bool
}

// newSampler takes the first sample, which is whole.
func newSampler(g gauges, bootMemory units.Bytes, now time.Duration) *sampler {
	p := g.probe()
	s := &sampler{
		gauges: g, bootMemory: bootMemory, schedule: schedule{resized: true}, probed: p, sampled: p, probedAt: now,
	}
	s.sent.Memory = s.sampleMemory(now)
	s.sampleActivity(now)
	return s
}

// look reports whether s.sent has changed, and so is to be sent.
func (s *sampler) look(now time.Duration, alarm bool) (news bool) {
	s.schedule.alarmed = s.schedule.alarmed || alarm
	stirred := s.schedule.moving || s.loan.amount > 0 || alarm || s.gauges.waiting() != s.sent.Memory.Waiting
	// While memory moves it is sampled anyway, and the probe only watches the CPU.
	if !s.schedule.moving || now-s.probedAt >= quietInterval {
		stirred = s.probe(now) || stirred
	}
	if !stirred && now < s.schedule.activityDue() {
		return false
	}
	memory := s.sampleMemory(now)
	s.schedule, news = s.schedule.sawMemory(s.sent.Memory, memory)
	if now >= s.schedule.activityDue() {
		s.sampleActivity(now)
		news = true
	}
	if news {
		s.sent.Memory = memory
	}
	return news
}

// rest says how long the next look can wait for something to run. With more than one vCPU it
// cannot, since a rester learns only of what runs on its own.
func (s *sampler) rest() rest {
	switch {
	case !s.schedule.quiet() || s.loan.amount > 0 || !s.gauges.oneCPU():
		return rest{}
	case s.twitched:
		return rest{least: movingInterval, most: quietInterval}
	default:
		return rest{least: shortestRest, most: longestRest}
	}
}

// probe reports whether memory may have moved.
func (s *sampler) probe(now time.Duration) bool {
	p := s.gauges.probe()
	running := ran(p.cpuUsed-s.probed.cpuUsed, max(now-s.probedAt, quietInterval))
	s.twitched = p.cpuUsed != s.probed.cpuUsed
	s.probed, s.probedAt = p, now
	s.schedule.active = s.schedule.active || running
	return running || p.total != s.sampled.total || differ(p.free, s.sampled.free)
}

func (s *sampler) sampleMemory(now time.Duration) (use guestapi.MemoryUse) {
	s.loan, use = s.loan.use(s.gauges.memory(), s.bootMemory, now)
	use.Waiting = s.gauges.waiting()
	s.sampled = s.probed
	return use
}

func (s *sampler) sampleActivity(now time.Duration) {
	before, activity := s.sent.Activity, s.gauges.activity()
	activity.At = units.ToMicros(now)
	activity.KernelTotal, activity.KernelAvailable = before.KernelTotal, before.KernelAvailable
	// There is no telling which zone a loan came from.
	if s.schedule.zonesDue(now) && s.loan.amount == 0 {
		activity.KernelTotal, activity.KernelAvailable = s.gauges.kernelMemory()
		s.schedule.zonesAt, s.schedule.resized = now, false
	}
	s.schedule, s.sent.Activity = s.schedule.sawActivity(before, activity), activity
}
