package policy

import (
	"fmt"
	"math"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
)

// Explain says why the VM has its size. The time and the decisions are the caller's to add.
func (s State) Explain(set scaling.Settings) runnerapi.Explanation {
	cpu, memory := s.demands(&set)
	l, sampled := &s.Load, s.Load.fresh(s.Now)
	e := runnerapi.Explanation{
		Settings: set, Size: s.Has(), Scaling: s.Scaling(),
		CPU: s.CPU.reasons(s.Now, set.CPU, cpu, sampled), Memory: s.Memory.reasons(s.Now, set.Memory, memory, sampled),
	}
	if s.CPU.Wanted > s.CPU.Goal && s.CPU.Has > s.CPU.Goal {
		e.CPU.NotSmaller = "the start-up boost lasts for another " + until(s.Now, set.Boost.Duration.Duration())
	}
	if sampled {
		last := l.Recent[len(l.Recent)-1]
		e.Load = &runnerapi.Load{
			CPU: scale(units.CPU, last.Use), CPUWaiting: percent(last.Waiting), MemoryStalled: percent(l.Stalled),
			Memory: l.used(), Anonymous: l.Memory.Anonymous, Cache: l.Memory.Cache, Swapped: l.Memory.Swapped,
			KernelMemory: l.kernelFull(), OOMKills: l.Activity.OOMKills,
		}
	}
	return e
}

func (t *track[T]) reasons(now time.Duration, r scaling.Resource[T], d demand[T], sampled bool) runnerapi.Reasons {
	var why runnerapi.Reasons
	const noSignals = "the guest has not reported its load recently, so its size is unchanged"
	switch {
	case t.Target > t.Has:
		why.NotLarger = fmt.Sprintf("it is growing to %s", t.Target)
	case t.Wanted > t.Has && t.Retry.Growing && now < t.Retry.At:
		why.NotLarger = fmt.Sprintf("growing to %s failed, and is tried again in %s", t.Wanted, until(now, t.Retry.At))
	case t.Wanted > t.Has:
		why.NotLarger = fmt.Sprintf("it is waiting for capacity on its node to grow to %s", t.Wanted)
	case t.Has > r.Max:
		why.NotLarger = "it is above its maximum"
	case t.Has == r.Max:
		why.NotLarger = "it is at its maximum"
	case !sampled:
		why.NotLarger = noSignals
	default:
		why.NotLarger = fmt.Sprintf("the load needs %s", d.need)
	}

	switch at, lasting := t.shrinksAt(r); {
	case t.Target < t.Has:
		why.NotSmaller = fmt.Sprintf("it is shrinking to %s, as far as the guest agrees", t.Target)
	case t.Wanted < t.Has:
		why.NotSmaller = fmt.Sprintf("the guest could not shrink to %s, and is asked again in %s",
			t.Wanted, until(now, t.Retry.At))
	case t.Has < r.Min:
		why.NotSmaller = "it is below its minimum"
	case t.Has == r.Min:
		why.NotSmaller = "it is at its minimum"
	case !sampled:
		why.NotSmaller = noSignals
	case lasting > 0 && at == t.CoolUntil:
		why.NotSmaller = fmt.Sprintf("a shrink had to be undone, so the next waits for another %s", until(now, at))
	case lasting > 0:
		why.NotSmaller = fmt.Sprintf("%s is enough now, and must stay so for another %s", d.keep, until(now, at))
	case d.need < t.Has:
		why.NotSmaller = d.why().Message + ", which leaves too little margin at a smaller size"
	default:
		why.NotSmaller = d.why().Message
	}
	return why
}

func join(first, second *runnerapi.Problem) *runnerapi.Problem {
	switch {
	case first == nil:
		return second
	case second == nil || *first == *second:
		return first
	default:
		return runnerapi.Problemf(first.Reason, "%s; %s", first.Message, second.Message)
	}
}

func until(now, then time.Duration) string {
	return max(then-now, time.Second).Round(time.Second).String()
}

func percent(share float64) units.Percent { return units.Percent(math.Round(share * 100)) }

func formatMiB(b units.Bytes) string { return fmt.Sprintf("%dMi", b/units.MiB) }
