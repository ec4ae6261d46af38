package vm

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/autoscale"
	"github.com/bellows-vm/bellows/runner/internal/policy"
	"github.com/bellows-vm/bellows/runner/internal/resize"
)

// scalerSeed is what the scaler starts from, if the VM is autoscaled when it begins to run.
type scalerSeed struct {
	// state is that of a migrated or resumed VM.
	state *autoscale.State
	// booted gives a new scaler the start-up boost.
	booted bool
}

// wantedSize returns the size that the VM should have: the driver's or, with autoscaling, the scaler's. It
// starts and stops the scaler as d requires. The channel is closed when the scaler chooses another size.
func (s *running) wantedSize(r *Runner, d desired) (resize.Request, <-chan struct{}) {
	inst, seed := s.inst, s.seed
	s.seed = scalerSeed{}
	if d.Autoscaling == nil {
		inst.stopScaler()
		r.ceiling.set(s.regrowTo.Memory, r.machine)
		return resize.Request{Size: resize.Clamp(d.Size, r.machine), Revision: d.Revision}, nil
	}
	inst.resizer.Acknowledge(inst.ctx, d.Revision)
	if inst.scaler.Load() == nil {
		inst.startScaler(d, seed)
	}
	size, changed := inst.scaler.Load().Target.Subscribe()
	return inst.runnerChosen(size), changed
}

// resize carries out one request, unless a newer one or a cancelled migration supersedes it.
func (s *running) resize(r *Runner, d desired, req resize.Request) {
	resizer, scaler, lastMigration := s.inst.resizer, s.inst.scaler.Load(), s.lastMigration
	ctx, cancel := r.whileWorkloadRuns(s.inst.ctx, func(newer desired) error {
		m := newer.newMigration(lastMigration)
		if (newer.Autoscaling == nil) != (scaler == nil) || scaler == nil && newer.Size != d.Size || m != nil && m.Cancel {
			return errors.New("the resize was superseded")
		}
		return nil
	})
	defer cancel()
	before := resizer.Current
	if scaler != nil {
		scaler.Target.AfterFunc(ctx, func(size runnerapi.Size) bool { return size != req.Size }, cancel)
		if req.Size.Memory < before.Requested.Memory {
			r.caches.shrink(ctx, r.desired.Get().Autoscaling, req.Size.Memory)
		} else if req.Size.Memory > before.Requested.Memory {
			failpoint.At("growing")
		}
	}

	began := time.Now()
	result := resizer.Resize(ctx, req)
	now, took := resizer.Current, time.Since(began)
	switch {
	case result.Interrupted:
		return
	case scaler != nil:
		scaler.Resized(req.Size, now.Requested, result.PluggedAt, result.Failure)
	case result.Failure == nil && now.CPU == before.CPU && now.OnlineMemory == before.OnlineMemory:
		return
	}
	r.Events.Resized(took, result.Failure)
	if result.Failure != nil {
		r.log.Warn("the resize did not reach the requested size", zap.Error(result.Failure))
		return
	}
	r.log.Info("resized", zap.Stringer("cpus", now.CPU), zap.Stringer("memory", now.OnlineMemory),
		zap.Duration("took", took))
}

// growDuringShutdown gives the workload the memory that it needs to shut down, until stop is called.
func (s *stopping) growDuringShutdown(ctx context.Context, r *Runner) (stop func()) {
	resizer, scaler := s.inst.resizer, s.inst.scaler.Load()
	if scaler == nil {
		r.ceiling.set(0, r.machine)
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var growing sync.WaitGroup
	growing.Go(func() {
		for size := range scaler.Target.Follow(ctx) {
			if size.Memory > resizer.Current.OnlineMemory {
				result := resizer.Resize(ctx, s.inst.runnerChosen(size))
				scaler.Resized(size, resizer.Current.Requested, result.PluggedAt, result.Failure)
			}
		}
	})
	return func() {
		cancel()
		growing.Wait()
	}
}

// runnerChosen returns the request for a size that the runner has chosen itself.
func (i *instance) runnerChosen(size runnerapi.Size) resize.Request {
	return resize.Request{Size: size, Revision: i.resizer.Current.Revision, RunnerChosen: true}
}

func (i *instance) startScaler(d desired, seed scalerSeed) {
	r, from := i.r, seed.state
	if from == nil {
		from = &autoscale.State{Policy: policy.New(i.resizer.Current.Requested, r.Agent.State().Get().Restarts, seed.booted)}
	}
	i.scaler.Store(autoscale.Start(i.ctx, autoscale.Options{
		Agent: r.Agent, BootMemory: r.machine.Min.Memory, FollowSettings: r.desired.followSettings,
		OnSignals:  func(s guestapi.Signals) { r.Usage.AddSample(s, r.machine.Min.Memory) },
		SetCeiling: func(memory units.Bytes) { r.ceiling.set(memory, r.machine) },
		Report:     func(s runnerapi.Scaling) { r.Observed.Update(func(o *runnerapi.Observed) { o.Scaling = &s }) },
		Events:     r.Events, Log: r.log,
	}, *from, *d.Autoscaling, d.Grant))
}

func (i *instance) stopScaler() {
	if scaler := i.scaler.Swap(nil); scaler != nil {
		scaler.Stop()
		i.r.Observed.Update(func(o *runnerapi.Observed) { o.Scaling = nil })
	}
}

func (v *desiredValue) followSettings(ctx context.Context, apply func(scaling.Settings, *runnerapi.Grant)) {
	for d := range v.Follow(ctx) {
		if d.Stop && d.Grant != nil {
			// A terminating pod is not resized.
			d.Grant = new(*d.Grant)
			d.Grant.Refusal = runnerapi.RefusedPermanently
		}
		if d.Autoscaling != nil {
			apply(*d.Autoscaling, d.Grant)
		}
	}
}

// expectRegrowth makes the allocations of a fixed-size VM wait until it has that size again, so that they are
// not OOM-killed meanwhile. With autoscaling, the scaler sets the ceiling.
func (c *carryover) expectRegrowth(r *Runner, size runnerapi.Size) {
	if r.desired.Get().Autoscaling == nil {
		c.setRegrowTo(r, c.regrowTo.Max(size))
		r.ceiling.set(c.regrowTo.Memory, r.machine)
	}
}

func (c *carryover) setRegrowTo(r *Runner, size runnerapi.Size) {
	c.regrowTo = size
	r.Observed.Update(func(o *runnerapi.Observed) { o.RegrowTo = size })
}

// checkRegrowth ends the wait that expectRegrowth began, or returns its new deadline.
func (s *running) checkRegrowth(r *Runner, d desired, deadline time.Time) time.Time {
	if s.regrowTo == (runnerapi.Size{}) {
		return time.Time{}
	}
	over, deadline := regrowthOver(s.regrowTo, s.inst.resizer.Current, d, deadline, time.Now())
	if over {
		s.setRegrowTo(r, runnerapi.Size{})
	}
	return deadline
}
