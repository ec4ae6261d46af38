// Package autoscale runs the policy for one VM. It feeds the policy the guest's signals and the time, publishes the
// size that it chooses, and logs its decisions.
package autoscale

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/guest"
	"github.com/bellows-vm/bellows/runner/internal/metrics"
	"github.com/bellows-vm/bellows/runner/internal/policy"
)

const killTimeout = 10 * time.Second

// State is the part of a Scaler that survives a migration or a suspend.
type State struct {
	Policy    policy.State         `json:"policy"`
	Decisions []runnerapi.Decision `json:"decisions"`
}

// Agent is the part of the guest agent's client that a scaler uses.
type Agent interface {
	guest.Caller
	Signals(context.Context, func(guestapi.Signals))
	State() *watch.Value[guestapi.State]
}

// Options connect a scaler to its runner.
type Options struct {
	Agent      Agent
	BootMemory units.Bytes
	// FollowSettings calls apply with the settings and the grant, and again whenever they may have changed.
	FollowSettings func(ctx context.Context, apply func(scaling.Settings, *runnerapi.Grant))
	// OnSignals receives each sample after the policy has.
	OnSignals func(guestapi.Signals)
	// SetCeiling receives, at every step, the most memory that the guest can count on.
	SetCeiling func(units.Bytes)
	Report     func(runnerapi.Scaling)
	Events     *metrics.Events
	Log        *zap.Logger
}

// Scaler chooses the size of one VM. It is safe for concurrent use.
type Scaler struct {
	// Target is the size that the runner should resize the VM to. It then calls Resized.
	Target watch.Value[runnerapi.Size]

	Options
	stop context.CancelFunc
	// epoch is when the policy's clock would have started, had it always run here.
	epoch time.Time

	mu        sync.Mutex
	ctx       context.Context
	state     policy.State
	settings  scaling.Settings
	grant     *runnerapi.Grant
	decisions decisionLog
	reported  runnerapi.Scaling
	timer     *time.Timer
	held      bool
	// waiting is whether an allocation in the guest is waiting for memory. It is updated even while held.
	waiting bool
}

// Start continues from a state, until ctx ends or Stop is called.
func Start(ctx context.Context, o Options, from State, settings scaling.Settings, grant *runnerapi.Grant) *Scaler {
	s := &Scaler{Options: o, epoch: time.Now().Add(-from.Policy.Now), state: from.Policy, decisions: from.Decisions}
	s.ctx, s.stop = context.WithCancel(ctx)
	s.timer = time.AfterFunc(time.Hour, s.tick)
	s.Target.Set(from.Policy.Target())
	s.configure(settings, grant)
	go o.FollowSettings(s.ctx, s.configure)
	go o.Agent.Signals(s.ctx, func(signals guestapi.Signals) {
		s.step(func(in *policy.Input) { in.Signals, s.waiting = &signals, signals.Memory.Waiting })
		o.OnSignals(signals)
	})
	go func() {
		for range o.Agent.State().Follow(s.ctx) {
			s.tick()
		}
	}()
	return s
}

// Stop returns once the scaler has reported for the last time.
func (s *Scaler) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
	s.timer.Stop()
}

func (s *Scaler) configure(settings scaling.Settings, grant *runnerapi.Grant) {
	s.step(func(*policy.Input) { s.settings, s.grant = settings, grant })
}

// Hold stops making decisions until Release, and returns the state.
func (s *Scaler) Hold() State {
	s.tick()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = true
	return State{Policy: s.state, Decisions: s.decisions}
}

// Release undoes any Hold.
func (s *Scaler) Release() { s.step(func(*policy.Input) { s.held = false }) }

// Resized records the outcome of a resize to target. plugged is when QEMU accepted the change.
func (s *Scaler) Resized(target, has runnerapi.Size, plugged time.Time, failure *runnerapi.Problem) {
	s.step(func(in *policy.Input) {
		in.Resized = &policy.Resized{Target: target, Has: has}
		now := time.Now()
		s.decisions = s.decisions.resized(target, plugged, now, failure)
		if i := slices.IndexFunc(s.decisions, func(d runnerapi.Decision) bool { return d.Confirmed.Equal(now) }); i >= 0 {
			s.Events.Confirmed(s.decisions[i])
		}
	})
}

// Explain says why the VM has its size.
func (s *Scaler) Explain() runnerapi.Explanation {
	s.tick()
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.state.Explain(s.settings)
	e.Time, e.Decisions = time.Now(), s.decisions
	if s.held {
		const held = "it is being migrated or suspended"
		why := runnerapi.Reasons{NotLarger: held, NotSmaller: held}
		e.CPU, e.Memory = why, why
	}
	if s.waiting {
		e.Memory.NotLarger += "; meanwhile the workload waits for memory"
	}
	return e
}

func (s *Scaler) tick() { s.step(func(*policy.Input) {}) }

// step runs event under the lock, and then the policy.
func (s *Scaler) step(event func(*policy.Input)) {
	began := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	var in policy.Input
	event(&in)
	if s.held || s.ctx.Err() != nil {
		return
	}
	in.Now, in.Settings, in.Grant = time.Since(s.epoch), s.settings, s.grant
	in.BootMemory, in.Restarts = s.BootMemory, s.Agent.State().Get().Restarts
	var out policy.Output
	s.state, out = policy.Step(s.state, in)

	if out.Decision != nil {
		d := runnerapi.Decision{
			From: s.state.Has(), To: s.state.Wanted(), Reason: out.Decision.Reason,
			Message: out.Decision.Message, Decided: time.Now(),
		}
		if in.Signals != nil {
			d.Signal = began
		}
		s.decisions = s.decisions.add(d)
		s.Events.Decided(d)
	}
	scaling := s.state.Scaling()
	s.decisions = s.decisions.granted(scaling.Granted, time.Now())
	if target := s.state.Target(); target != s.Target.Get() {
		s.Target.Set(target)
	}
	s.SetCeiling(s.state.Ceiling(&s.settings))
	scaling.Latest = s.decisions.latest()
	if scaling != s.reported {
		s.reported = scaling
		s.Report(scaling)
	}
	if out.Kill {
		go s.kill(s.state.Load.Activity.OOMKills)
	}
	s.timer.Stop()
	if out.Next > 0 {
		s.timer.Reset(out.Next - in.Now)
	}
}

func (s *Scaler) kill(known int64) {
	ctx, cancel := context.WithTimeout(s.ctx, killTimeout)
	defer cancel()
	_, err := s.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpOOMKill, OOMKills: &known})
	s.Log.Warn("the guest is thrashing and can get no more memory, so its OOM killer was invoked", zap.Error(err))
}

const maxDecisions = 32

// decisionLog is the latest decisions, oldest first. It is copied on write, so entries can be compared by pointer.
type decisionLog []runnerapi.Decision

func (r decisionLog) latest() *runnerapi.Decision {
	if len(r) == 0 {
		return nil
	}
	return &r[len(r)-1]
}

func (r decisionLog) add(d runnerapi.Decision) decisionLog {
	d.Number = 1
	if len(r) > 0 {
		d.Number += r.latest().Number
	}
	return append(slices.Clone(r[max(len(r)-maxDecisions+1, 0):]), d)
}

func (r decisionLog) granted(grant runnerapi.Size, now time.Time) decisionLog {
	d := r.latest()
	if d == nil || !d.Granted.IsZero() || !grant.Covers(d.To) {
		return r
	}
	r = slices.Clone(r)
	r.latest().Granted = now
	return r
}

// resized completes the decision that a resize was for. One that was only partly granted stays open, unless it failed.
func (r decisionLog) resized(target runnerapi.Size, plugged, now time.Time, failure *runnerapi.Problem) decisionLog {
	for i, d := range slices.Backward(r) {
		if !d.Confirmed.IsZero() || d.Failure != nil {
			break
		}
		if d.To != target && failure == nil {
			continue
		}
		r = slices.Clone(r)
		r[i].Plugged, r[i].Failure = plugged, failure
		if failure == nil {
			r[i].Confirmed = now
		}
		break
	}
	return r
}
