package vm

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/runner/internal/autoscale"
	"github.com/bellows-vm/bellows/runner/internal/policy"
	"github.com/bellows-vm/bellows/runner/internal/resize"
)

// askTimeout bounds a request that a resize can do without.
const askTimeout = time.Second

// bootSize is the size that a VM starts with.
func bootSize(d runnerapi.Desired, m runnerapi.Machine) runnerapi.Size {
	size := d.BoundedSize()
	if d.Grant != nil {
		size = size.Min(d.Grant.Size.Max(d.Size))
	}
	return resize.Clamp(size, m)
}

// switchScaler starts or stops the scaler as d says. It returns nil if there is none.
func (r *Runner) switchScaler(ctx context.Context, d desire) *autoscale.Scaler {
	scaler, from, booted := r.scaler.Get(), r.arrivedWith, r.justBooted
	r.arrivedWith, r.justBooted = nil, false
	if d.Autoscaling == nil {
		r.dropScaler()
		r.setCeiling(r.Observed.Get().RestoreSize.Memory)
		return nil
	}
	r.resizer.Acknowledge(ctx, d.Revision)
	if scaler != nil {
		return scaler
	}
	if from == nil {
		from = &autoscale.Saved{Policy: policy.New(r.resizer.Now.Requested, r.Agent.State.Get().Restarts, booted)}
	}
	options := autoscale.Options{Agent: r.Agent, BootMemory: r.machine.Min.Memory, Wishes: r.wishes, Heard: r.heard,
		Ceiling: r.setCeiling, Events: r.Events, Log: r.log, Report: func(s runnerapi.Scaling) {
			r.Observed.Update(func(o *runnerapi.Observed) { o.Scaling = &s })
		}}
	scaler = autoscale.Start(ctx, options, *from, *d.Autoscaling, d.Grant)
	r.scaler.Set(scaler)
	return scaler
}

func (r *Runner) dropScaler() {
	if scaler := r.scaler.Get(); scaler != nil {
		scaler.Stop()
		r.scaler.Set(nil)
		r.Observed.Update(func(o *runnerapi.Observed) { o.Scaling = nil })
	}
}

func (r *Runner) wishes(ctx context.Context) iter.Seq2[scaling.Settings, *runnerapi.Grant] {
	return func(yield func(scaling.Settings, *runnerapi.Grant) bool) {
		for d := range r.desired.Follow(ctx) {
			grant := d.Grant
			if d.Stop && grant != nil {
				// A pod that is ending is not resized.
				grant = new(*grant)
				grant.Refusal = runnerapi.RefusedPermanently
			}
			if d.Autoscaling != nil && !yield(*d.Autoscaling, grant) {
				return
			}
		}
	}
}

// steer carries out an order of the scaler's, unless something overtakes it.
func (r *Runner) steer(parent context.Context, scaler *autoscale.Scaler, order runnerapi.Size) {
	ctx, cancel := r.whileRunning(parent, func(d desire) error {
		if d.Autoscaling == nil || r.asked(d) && d.Outgoing.Cancel {
			return errors.New("something else must be done first")
		}
		return nil
	})
	defer cancel()
	go func() {
		_, _ = scaler.Order.WaitFor(ctx, func(o runnerapi.Size) bool { return o != order })
		cancel()
	}()

	if order.Memory < r.resizer.Now.Requested.Memory {
		r.shrinkCaches(ctx, order.Memory)
	}
	if order.Memory > r.resizer.Now.Requested.Memory {
		failpoint.At("growing")
	}
	began, outcome := time.Now(), r.resizer.Steer(ctx, order)
	if r.resizer.Now.Resizing {
		return
	}
	scaler.Resized(order, r.resizer.Now.Requested, outcome.Plugged, outcome.Failure)
	r.noteResize(began, outcome.Failure)
}

// growWhileStopping gives a workload the memory that it needs to shut down, until stop is called.
func (r *Runner) growWhileStopping(ctx context.Context) (stop func()) {
	scaler := r.scaler.Get()
	if scaler == nil {
		r.setCeiling(0)
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var growing sync.WaitGroup
	growing.Go(func() {
		for order := range scaler.Order.Follow(ctx) {
			if order.Memory > r.resizer.Now.OnlineMemory {
				outcome := r.resizer.Steer(ctx, order)
				scaler.Resized(order, r.resizer.Now.Requested, outcome.Plugged, outcome.Failure)
			}
		}
	})
	return func() {
		cancel()
		growing.Wait()
	}
}

// Explain returns nil if the VM does not scale itself.
func (r *Runner) Explain(ctx context.Context) *runnerapi.Explanation {
	scaler := r.scaler.Get()
	if scaler == nil {
		return nil
	}
	e := scaler.Explain()
	e.Caches = r.askCaches(ctx, 0)
	return &e
}
