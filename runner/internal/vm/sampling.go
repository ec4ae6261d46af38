package vm

import (
	"context"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/gauge"
)

// keepSampling asks the guest for its load whenever no scaler listens to it anyway.
func (r *Runner) keepSampling(ctx context.Context) {
	ticker := time.NewTicker(gauge.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if r.scaler.Get() != nil || r.Observed.Get().Phase != runnerapi.Running {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, gauge.Interval)
		// A guest that cannot say, such as one whose kernel lacks the gauges, runs all the same.
		if signals, err := r.Agent.Sample(asking); err == nil {
			r.heard(signals)
		}
		cancel()
	}
}

// heard takes a sample of the guest's load, which may come many times a second.
func (r *Runner) heard(s guestapi.Signals) {
	r.sample.Set(sample{s, time.Now()})
	r.gauge.Update(func(g *gauge.Gauge) {
		var report bool
		*g, report = g.Hear(time.Now(), s, r.Machine.Get().Min.Memory, r.Observed.Get().Resources)
		if report {
			r.reportUse(g.Saved)
		}
	})
}

// endedByKill notes an OOM kill that has ended the VM, maybe before any sample showed it.
func (r *Runner) endedByKill() {
	r.gauge.Update(func(g *gauge.Gauge) {
		*g = g.Killed(time.Now(), max(g.OOMKills, 1), r.Observed.Get().Resources)
		r.reportUse(g.Saved)
	})
}

func (r *Runner) reportUse(use gauge.Saved) {
	r.Observed.Update(func(o *runnerapi.Observed) {
		u := copyOfUsage(o)
		o.Usage, o.OOMKills, u.Recent, u.History = u, use.OOMKills, use.Recent, &use.History
	})
}
