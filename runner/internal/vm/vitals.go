package vm

import (
	"context"
	"iter"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/gauge"
	"github.com/bellows-vm/bellows/runner/internal/metrics"
	"github.com/bellows-vm/bellows/runner/internal/network"
)

const (
	vitalsInterval = time.Second
	// vitalsTimeout lets a guest that is very busy be late.
	vitalsTimeout = 3 * time.Second
)

// sample is what the guest said, and when.
type sample struct {
	guestapi.Signals
	at time.Time
}

// Vitals yields them about once a second, until ctx ends.
func (r *Runner) Vitals(ctx context.Context) iter.Seq[runnerapi.LiveStats] {
	return func(yield func(runnerapi.LiveStats) bool) {
		ticker := time.NewTicker(vitalsInterval)
		defer ticker.Stop()
		for before := r.trySample(ctx); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			var v runnerapi.LiveStats
			now, o := r.trySample(ctx), r.Observed.Get()
			if now != nil && before != nil {
				machine := r.Machine.Get()
				v.Use = new(gauge.Between(*before, *now, machine.Min.Memory, o.Resources))
				// An emulated guest counts the time for which it was throttled as used.
				if o.Resources.Unenforced == nil {
					v.Use.CPU = min(v.Use.CPU, o.Resources.CPU.Burst(machine.CPUBurst))
				}
			}
			if m := o.Migration; m != nil && m.Step != runnerapi.StepCompleted && m.Step != runnerapi.StepFailed {
				v.Migration = m
			}
			before = now
			if !yield(v) {
				return
			}
		}
	}
}

// trySample returns nil unless the guest runs and answers.
func (r *Runner) trySample(ctx context.Context) *guestapi.Signals {
	if r.Observed.Get().Phase != runnerapi.Running {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, vitalsTimeout)
	defer cancel()
	signals, err := r.Agent.Sample(ctx)
	if err != nil {
		return nil
	}
	return &signals
}

// Figures returns what a scrape shows. It asks the guest nothing, since anyone may scrape.
func (r *Runner) Figures() (s metrics.State, err error) {
	s.Observed = r.Observed.Get()
	machine := r.Machine.Get()
	if last := r.sample.Get(); s.Observed.Phase == runnerapi.Running && !last.at.IsZero() {
		use := gauge.Between(last.Signals, last.Signals, machine.Min.Memory, s.Observed.Resources)
		s.Guest = &metrics.Guest{Age: time.Since(last.at), Used: use.Memory, Cache: use.Cache, Activity: last.Activity}
	}
	if machine.CountTraffic {
		s.Traffic, err = network.ReadTraffic()
	}
	return s, err
}
