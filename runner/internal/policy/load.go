package policy

import (
	"math"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// signalTimeout is how old signals may be and still count.
	signalTimeout = 3 * guestapi.IdleInterval
	// These are time constants of exponential decay.
	riseFade    = 500 * time.Millisecond
	cpuFade     = 3 * time.Second
	missingFade = 15 * time.Second

	// saturated is the fraction of its vCPUs above which a guest would use more if it could.
	saturated = 0.85
	// heavyStall is a fraction of time.
	heavyStall = 0.25
	// descriptorRatio is the size of a page divided by that of its struct page.
	descriptorRatio = 64
	// maxBytes exceeds any machine, and keeps sums of untrusted values from overflowing.
	maxBytes = 64 * units.TiB
)

// load summarizes a guest's signals. It has a fixed size, whatever the guest sends.
type load struct {
	Sampled   bool               `json:"heard"`
	SampledAt time.Duration      `json:"heardAt"`
	Memory    guestapi.MemoryUse `json:"memory"`
	Activity  guestapi.Activity  `json:"activity"`

	// Rise is the recent growth of the workload's own memory. It is the size of a sudden
	// allocation so far, and for a steady one the rate times riseFade.
	Rise units.Bytes `json:"rise"`
	// Other is the memory that is neither available nor anonymous.
	Other units.Bytes `json:"other"`
	// WaitsAt, unless zero, is the size at which the workload waits for more memory.
	WaitsAt units.Bytes `json:"waitsAt"`
	// Missing is the amount recently refaulted while other pages were being evicted.
	Missing units.Bytes `json:"missing"`

	// Recent is the last intervals, and Smooth the average of their Use, in cores.
	Recent [3]interval `json:"recent"`
	Smooth float64     `json:"smooth"`
	// Stalled is the fraction of the last interval spent stalled on memory. It has been heavy since StalledSince.
	Stalled      float64       `json:"stalled"`
	StalledSince time.Duration `json:"stalledSince"`
}

type interval struct {
	// Use and Want are in cores. They differ in a guest that is saturated.
	Use  float64 `json:"use"`
	Want float64 `json:"want"`
	// Waiting is a fraction of time.
	Waiting float64 `json:"waiting"`
}

func (l *load) fresh(now time.Duration) bool { return l.Sampled && now < l.SampledAt+signalTimeout }

func (l *load) add(now time.Duration, s guestapi.Signals, boot units.Bytes, vcpus int) {
	m, a := s.Memory, s.Activity
	for _, b := range []*units.Bytes{&m.HotplugMemory, &m.Available, &m.Anonymous, &m.Cache, &m.Swapped,
		&a.KernelTotal, &a.KernelAvailable} {
		*b = min(max(*b, 0), maxBytes)
	}
	// With no counter below zero, no difference overflows.
	for _, t := range []*units.Micros{&m.At, &a.At, &a.CPUUsed, &a.CPUThrottled, &a.CPUWaited, &a.MemoryStalled} {
		*t = max(*t, 0)
	}
	a.Refaulted, a.Evicted, a.OOMKills = max(a.Refaulted, 0), max(a.Evicted, 0), max(a.OOMKills, 0)
	// The struct pages of hotplugged memory are unplugged with it, so they are no reason to stay large.
	other := max(boot+m.HotplugMemory-m.HotplugMemory/descriptorRatio-m.Available-m.Anonymous, 0)
	a.KernelAvailable = min(a.KernelAvailable, a.KernelTotal)
	if !l.fresh(now) {
		*l = load{Memory: m, Activity: a, StalledSince: now}
	}
	elapsed := between(l.Memory.At, m.At)
	l.Rise = min(max(fade(l.Rise, elapsed, riseFade)+m.Anonymous+m.Swapped-l.Memory.Anonymous-l.Memory.Swapped, 0),
		maxBytes)
	l.Sampled, l.SampledAt, l.Memory, l.Other, l.WaitsAt = true, now, m, other, 0
	if m.Waiting {
		l.WaitsAt = boot + m.HotplugMemory
	}

	// Over a shorter time, rates are mostly noise. If the clock ran backwards, start again.
	if elapsed := between(l.Activity.At, a.At); elapsed >= guestapi.BusyInterval/2 {
		l.addActivity(now, a, elapsed, vcpus)
		l.Activity = a
	} else if a.At < l.Activity.At {
		l.Activity = a
	}
	l.Activity.OOMKills, l.Activity.KernelTotal, l.Activity.KernelAvailable = a.OOMKills, a.KernelTotal, a.KernelAvailable
}

func (l *load) addActivity(now time.Duration, a guestapi.Activity, elapsed time.Duration, vcpus int) {
	was := l.Activity
	share := func(from, to units.Micros) float64 { return between(from, to).Seconds() / elapsed.Seconds() }
	use := min(share(was.CPUUsed, a.CPUUsed)+share(was.CPUThrottled, a.CPUThrottled), float64(vcpus))
	i := interval{Use: use, Want: use, Waiting: min(share(was.CPUWaited, a.CPUWaited), 1)}
	if use >= saturated*float64(vcpus) {
		i.Want *= 1 + i.Waiting
	}
	l.Recent = [...]interval{l.Recent[1], l.Recent[2], i}
	l.Smooth = i.Use + fade(l.Smooth-i.Use, elapsed, cpuFade)

	l.Stalled = min(share(was.MemoryStalled, a.MemoryStalled), 1)
	if l.Stalled < heavyStall {
		l.StalledSince = now
	}
	// Refaults that fill free memory are a cache that is warming up.
	missing := min(a.Refaulted-was.Refaulted, a.Evicted-was.Evicted, maxBytes)
	l.Missing = min(fade(l.Missing, elapsed, missingFade)+max(missing, 0), maxBytes)
}

func (l *load) used() units.Bytes { return l.Memory.Anonymous + l.Memory.Swapped + l.Other }

// sustained is the minimum over the recent intervals, which ignores spikes.
func (l *load) sustained() interval {
	a, b, c := l.Recent[0], l.Recent[1], l.Recent[2]
	return interval{
		Use: min(a.Use, b.Use, c.Use), Want: min(a.Want, b.Want, c.Want), Waiting: min(a.Waiting, b.Waiting, c.Waiting),
	}
}

// stalledFor returns for how long, not counting the time before since, the workload has stalled heavily.
func (l *load) stalledFor(since time.Duration) time.Duration {
	if l.Stalled < heavyStall {
		return 0
	}
	return l.SampledAt - max(l.StalledSince, since)
}

// between is never negative, and is bounded whatever the guest sends.
func between(from, to units.Micros) time.Duration {
	const most = 1000 * signalTimeout
	return min(max(to-from, 0), units.ToMicros(most)).Duration()
}

func fade[T units.Bytes | float64](value T, elapsed, constant time.Duration) T {
	return T(float64(value) * math.Exp(-elapsed.Seconds()/constant.Seconds()))
}
