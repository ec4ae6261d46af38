// Package policy decides the size of an autoscaled VM, as a pure function of state and time. The guest's signals are
// summarized as a load, the load makes a demand on each resource, a track for each resource turns demand into a goal,
// and the grant limits the goal to a target.
package policy

import (
	"cmp"
	"time"

	"github.com/bellows-vm/bellows/internal/grant"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
)

// State is all that the policy remembers. It is migrated as JSON, so a field must keep its JSON name and meaning, and a
// new one must work from its zero value.
type State struct {
	// Now is on the policy's own clock, which starts at zero and is the same on every host.
	Now      time.Duration         `json:"now"`
	Load     load                  `json:"load"`
	CPU      track[units.MilliCPU] `json:"cpu"`
	Memory   track[units.Bytes]    `json:"memory"`
	Floors   floors                `json:"floors"`
	Restarts int                   `json:"restarts"`
	// CrashingUntil is set by a restart that did not follow a shrink. Until then, restarts are not blamed on shrinks.
	CrashingUntil time.Duration `json:"crashingUntil"`
	Boosting      bool          `json:"boosting"`
	// Capacity is negotiated between one runner and its driver, so it is not migrated.
	Capacity capacity `json:"-"`
}

// Input is the current situation, and the events since the last step.
type Input struct {
	Now      time.Duration
	Settings scaling.Settings
	// BootMemory is the part of the VM's memory that was not hot-plugged.
	BootMemory units.Bytes
	// Grant is nil if only the bounds limit the size.
	Grant    *runnerapi.Grant
	Restarts int
	// Signals, unless nil, have just arrived.
	Signals *guestapi.Signals
	// Resized, unless nil, has just ended.
	Resized *Resized
}

// Resized is the outcome of a resize. It failed for any resource in which Has differs from Target.
type Resized struct{ Target, Has runnerapi.Size }

// Output is what to do after a step, besides following the State's Target.
type Output struct {
	// Decision, unless nil, says why Wanted has changed or is being tried again.
	Decision *runnerapi.Problem
	// Kill asks for the guest's OOM killer.
	Kill bool
	// Next is when to step again, if nothing happens before. Zero is never.
	Next time.Duration
}

// New returns the state of a VM of that size. One that has just booted gets the boost.
func New(size runnerapi.Size, restarts int, booted bool) State {
	return State{CPU: newTrack(size.CPU), Memory: newTrack(size.Memory), Restarts: restarts, Boosting: booted}
}

// Has is the size that the guest last confirmed.
func (s State) Has() runnerapi.Size { return runnerapi.Size{CPU: s.CPU.Has, Memory: s.Memory.Has} }

// Wanted is the size that the VM would get with an unlimited grant.
func (s State) Wanted() runnerapi.Size {
	return runnerapi.Size{CPU: s.CPU.Wanted, Memory: s.Memory.Wanted}
}

// Target is the size to give the VM now.
func (s State) Target() runnerapi.Size {
	return runnerapi.Size{CPU: s.CPU.Target, Memory: s.Memory.Target}
}

// Ceiling is the most memory that the guest can count on. Below it, an allocation that does not fit waits.
func (s State) Ceiling(set *scaling.Settings) units.Bytes {
	switch retry := s.Memory.Retry; {
	case retry.Growing && retry.Delay >= lastGrowthRetry && s.Memory.Wanted > s.Memory.Has:
		return s.Memory.Has
	case s.Capacity.Refused:
		return s.Capacity.Granted.Memory
	default:
		return set.Memory.Max
	}
}

// Step returns the next state. It does not modify its argument.
func Step(s State, in Input) (State, Output) {
	set, before := &in.Settings, s
	s.Now = max(s.Now, in.Now)
	if r := in.Resized; r != nil {
		s.CPU.resized(s.Now, r.Target.CPU, r.Has.CPU)
		s.Memory.resized(s.Now, r.Target.Memory, r.Has.Memory)
	}
	if in.Signals != nil {
		s.Load.add(s.Now, *in.Signals, in.BootMemory, s.CPU.Has.VCPUs())
	}
	restarted := in.Restarts > s.Restarts
	s.Restarts = in.Restarts
	killed := before.Load.Sampled && s.Load.Activity.OOMKills > before.Load.Activity.OOMKills
	refaulting := s.Floors.update(&s, set, killed)

	cpuHarm, memoryHarm := s.shrinkHarm(killed, restarted && s.Now >= s.CrashingUntil, refaulting)
	if restarted && cpuHarm+memoryHarm == "" {
		s.CrashingUntil = s.Now + crashWindow
	}
	if set.Together && cpuHarm+memoryHarm != "" {
		cpuHarm, memoryHarm = cmp.Or(cpuHarm, memoryHarm), cmp.Or(memoryHarm, cpuHarm)
	}
	cpu, memory := s.demands(set)
	sampled := s.Load.fresh(s.Now)
	cpuCause := s.CPU.updateGoal(s.Now, set.CPU, cpu, sampled, cpuHarm)
	memoryCause := s.Memory.updateGoal(s.Now, set.Memory, memory, sampled, memoryHarm)
	s.Floors.Cache = min(s.Floors.Cache, s.Memory.Goal)

	s.CPU.Wanted, s.Memory.Wanted = s.CPU.Goal, s.Memory.Goal
	cpuCause = s.boost(set, before.CPU.Wanted, cpuCause)
	s.Capacity.step(&s, set, in.Grant, runnerapi.Size{CPU: cpu.need, Memory: memory.need}, sampled)
	cpuRetry, memoryRetry := s.CPU.updateTarget(s.Now, s.Capacity.Granted.CPU), s.Memory.updateTarget(s.Now,
		s.Capacity.Granted.Memory)

	out := Output{Kill: sampled && s.starved(set)}
	if out.Kill {
		s.Load.StalledSince = s.Now
	}
	out.Decision = join(
		s.Memory.decision(before.Memory.Wanted, memoryCause, memoryRetry),
		s.CPU.decision(before.CPU.Wanted, cpuCause, cpuRetry),
	)
	out.Next = s.next(set)
	return s, out
}

func (s *State) boost(set *scaling.Settings, wanted units.MilliCPU, cause *runnerapi.Problem) *runnerapi.Problem {
	was, lasts := s.Boosting, set.Boost.Duration.Duration()
	s.Boosting = was && s.Now < lasts
	switch boost := min(set.Boost.CPU, set.CPU.Max); {
	case s.Boosting && boost > s.CPU.Goal:
		s.CPU.Wanted = boost
		return runnerapi.Problemf(runnerapi.ReasonStartupBoost, "the VM has extra CPU for its first %s", lasts)
	case was && s.CPU.Wanted < wanted:
		return runnerapi.Problemf(runnerapi.ReasonBoostExpired, "the start-up boost is over")
	default:
		return cause
	}
}

// next returns the first time at which a step could differ with no new input.
func (s *State) next(set *scaling.Settings) (next time.Duration) {
	times := []time.Duration{s.CPU.Retry.At, s.Memory.Retry.At}
	if s.Boosting {
		times = append(times, set.Boost.Duration.Duration())
	}
	if s.Load.fresh(s.Now) {
		cpu, _ := s.CPU.shrinksAt(set.CPU)
		memory, _ := s.Memory.shrinksAt(set.Memory)
		times = append(times, cpu, memory, s.Load.SampledAt+signalTimeout, s.Floors.KilledUntil,
			s.Capacity.ShortSince+urgentAfter, s.Capacity.RefusedAt)
	}
	for _, t := range times {
		if t > s.Now && (next == 0 || t < next) {
			next = t
		}
	}
	return next
}

// WithSize returns the state of a VM that was resized from outside. It keeps its goals, and drops its grant.
func (s State) WithSize(size runnerapi.Size) State {
	s.CPU.Has, s.CPU.Target, s.CPU.Reach = size.CPU, size.CPU, size.CPU
	s.Memory.Has, s.Memory.Target, s.Memory.Reach = size.Memory, size.Memory, size.Memory
	s.Capacity = capacity{}
	return s
}

// urgentAfter is how long the load must exceed the grant to justify a migration.
const urgentAfter = 2 * time.Second

// refusalTimeout is how long memory must have been lacking before a refusal counts as final. None counts at once, since
// it may be the reply to an earlier request for CPU.
var refusalTimeout = map[runnerapi.Refusal]time.Duration{
	runnerapi.RefusedPermanently: 2 * time.Second, runnerapi.RefusedTemporarily: time.Minute,
}

type capacity struct {
	grant.State
	// Short means that the load has needed more than Granted ever since ShortSince.
	Short      bool
	ShortSince time.Duration
	// LacksMemory is the same for memory alone, and restarts whenever some is granted.
	LacksMemory      bool
	LacksMemorySince time.Duration
	// Refused means that no more memory will be granted. RefusedAt, unless zero, is when it becomes true.
	Refused   bool
	RefusedAt time.Duration
}

func (r *capacity) step(s *State, set *scaling.Settings, given *runnerapi.Grant, need runnerapi.Size, sampled bool) {
	wanted, had := s.Wanted(), r.Granted.Memory
	wanted.Memory = min(wanted.Memory+set.Headroom, set.Memory.Max)
	r.State = r.Update(wanted, runnerapi.Size{CPU: s.CPU.Reach, Memory: s.Memory.Reach}, given, set)

	short := sampled && !r.Granted.Covers(need)
	if short && !r.Short {
		r.ShortSince = s.Now
	}
	r.Short = short

	lacks := sampled && need.Memory > r.Granted.Memory
	if !r.LacksMemory || r.Granted.Memory > had {
		r.LacksMemorySince = s.Now
	}
	r.LacksMemory, r.RefusedAt = lacks, 0
	if lacks && given != nil && refusalTimeout[given.Refusal] > 0 {
		r.RefusedAt = r.LacksMemorySince + refusalTimeout[given.Refusal]
	}
	r.Refused = r.RefusedAt > 0 && s.Now >= r.RefusedAt
}

// Scaling returns the report for the driver, without the latest decision.
func (s State) Scaling() runnerapi.Scaling {
	r := s.Capacity
	return runnerapi.Scaling{
		Needed: runnerapi.Size{CPU: s.CPU.Goal, Memory: s.Memory.Goal}, Requested: r.Requested,
		Granted: r.Granted, Round: r.Round,
		Urgent: r.Short && s.Now >= r.ShortSince+urgentAfter,
	}
}
