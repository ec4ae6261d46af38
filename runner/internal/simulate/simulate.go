// Package simulate runs the policy against a model of a guest and of its driver, in simulated
// time. It is for tests and for replaying traces, and proves nothing about a real guest.
package simulate

import (
	"cmp"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/policy"
)

const (
	// Tick is the simulation's time step.
	Tick = 50 * time.Millisecond
	// ResizeTime is how long a guest takes to confirm a size.
	ResizeTime = 150 * time.Millisecond
	// Overhead is the memory that a guest uses with no workload.
	Overhead = 80 * units.MiB
	slot     = 128 * units.MiB
	// readRate is how much of a working set is read in a Tick.
	readRate = 10 * units.MiB
)

// Load is what a workload would use if it could.
type Load struct {
	CPU    float64
	Memory units.Bytes
	// WorkingSet is read in a loop, so all of it refaults if it does not fit.
	WorkingSet units.Bytes
}

// Decision is one that the policy made.
type Decision struct {
	At time.Duration
	To runnerapi.Size
	runnerapi.Problem
}

// VM is a guest, its runner's policy and its driver. Its exported fields may be set between ticks.
type VM struct {
	Settings scaling.Settings
	State    policy.State
	Now      time.Duration
	Has      runnerapi.Size
	// Capacity, unless nil, is what a driver can reserve, which takes it GrantTime. Without it there is no grant.
	Capacity  *runnerapi.Size
	GrantTime time.Duration
	Refusal   runnerapi.Refusal
	Reserved  runnerapi.Size
	// Silent sends no signals, and Stuck carries out no resize.
	Silent, Stuck bool
	// Distort, unless nil, changes signals on their way.
	Distort   func(*guestapi.Signals)
	Restarts  int
	Activity  guestapi.Activity
	Decisions []Decision
	Kills     int
	// Next is when the policy has asked to be run again.
	Next time.Duration

	boot                  units.Bytes
	sent                  guestapi.Signals
	requested, target     runnerapi.Size
	requestedAt, targetAt time.Duration
}

// New returns a VM that has booted at its minimum.
func New(settings scaling.Settings) *VM {
	size := runnerapi.Size{CPU: settings.CPU.Min, Memory: settings.Memory.Min}
	return &VM{
		Settings: settings, State: policy.New(size, 0, true), Has: size, Reserved: size, target: size, boot: size.Memory,
	}
}

// Run holds a load for a time.
func (v *VM) Run(d time.Duration, l Load) {
	for end := v.Now + d; v.Now < end; {
		v.Step(l)
	}
}

// Step takes one Tick.
func (v *VM) Step(l Load) {
	v.Now += Tick
	in := policy.Input{
		Now: v.Now, Settings: v.Settings, BootMemory: v.boot, Restarts: v.Restarts, Resized: v.resize(l), Grant: v.reserve(),
	}
	in.Signals = v.sample(l)
	var out policy.Output
	v.State, out = policy.Step(v.State, in)
	if out.Decision != nil {
		v.Decisions = append(v.Decisions, Decision{v.Now, v.State.Wanted(), *out.Decision})
	}
	v.Next = out.Next
	if out.Kill {
		v.Kills++
	}
	if target := v.State.Target(); target != v.target {
		// A target that changes during a resize does not restart the guest's work.
		v.target, v.targetAt = target, cmp.Or(v.targetAt, v.Now)
	}
}

func (v *VM) resize(l Load) *policy.Resized {
	if v.targetAt == 0 || v.Now < v.targetAt+ResizeTime {
		return nil
	}
	v.targetAt = 0
	if !v.Stuck {
		needed := min((l.Memory + Overhead).RoundUp(slot), v.Has.Memory)
		v.Has = runnerapi.Size{CPU: v.target.CPU, Memory: max(v.target.Memory, needed)}
	}
	return &policy.Resized{Target: v.target, Has: v.Has}
}

func (v *VM) reserve() *runnerapi.Grant {
	s := v.State.Scaling()
	if s.Requested != v.requested {
		if v.Reserved.Covers(v.requested) {
			v.requestedAt = v.Now
		}
		v.requested = s.Requested
	}
	if v.Capacity == nil {
		v.Reserved = v.Has
		return nil
	}
	if s.Requested != (runnerapi.Size{}) {
		v.Reserved = v.Reserved.Min(s.Requested)
	}
	if v.Now >= v.requestedAt+v.GrantTime {
		v.Reserved = v.Reserved.Max(s.Requested.Min(*v.Capacity))
	}
	return &runnerapi.Grant{Size: v.Reserved, Round: s.Round, Refusal: v.Refusal}
}

// sample follows the agent: memory when it moves, activity while there is any, and a heartbeat.
func (v *VM) sample(l Load) *guestapi.Signals {
	a, at := &v.Activity, units.ToMicros(v.Now)
	share := func(cores float64) units.Micros { return units.Micros(cores * float64(units.ToMicros(Tick))) }
	has, vcpus := float64(v.Has.CPU)/float64(units.CPU), float64(v.Has.CPU.VCPUs())
	a.CPUUsed += share(min(l.CPU, has))
	a.CPUThrottled += share(min(l.CPU, vcpus) - min(l.CPU, has))
	a.CPUWaited += share(min(max(l.CPU-vcpus, 0), 1))
	hotplugged := v.Has.Memory - v.boot
	anonymous := min(l.Memory, v.Has.Memory-Overhead)
	available := max(v.Has.Memory-hotplugged/64-Overhead-anonymous, 0)
	if l.WorkingSet > available {
		a.Refaulted, a.Evicted = a.Refaulted+readRate, a.Evicted+readRate
	}
	a.At, a.KernelTotal, a.KernelAvailable = at, v.boot, v.boot/2

	s := v.sent
	memory := guestapi.MemoryUse{
		At: s.Memory.At, HotplugMemory: hotplugged, Available: available, Anonymous: anonymous,
		Cache: min(l.WorkingSet, available),
	}
	since := (at - s.Activity.At).Duration()
	active := since >= guestapi.IdleInterval || s.Activity.At == 0 || a.OOMKills != s.Activity.OOMKills ||
		since >= guestapi.BusyInterval && (l.CPU > 0.02 || a.MemoryStalled != s.Activity.MemoryStalled)
	if v.Silent || !active && memory == s.Memory {
		return nil
	}
	s.Memory, s.Memory.At = memory, at
	if active {
		s.Activity = *a
	}
	v.sent = s
	if v.Distort != nil {
		v.Distort(&s)
	}
	return &s
}
