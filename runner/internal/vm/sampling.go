package vm

import (
	"context"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// sampleInterval is long because waking an emulated guest is costly.
const sampleInterval = 10 * time.Second

// keepSampling asks the guest for its load whenever no scaler listens to it anyway.
func (r *Runner) keepSampling(ctx context.Context) {
	ticker := time.NewTicker(sampleInterval)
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
		asking, cancel := context.WithTimeout(ctx, sampleInterval)
		// A guest that cannot say, such as one whose kernel lacks the gauges, runs all the same.
		if signals, err := r.Agent.Sample(asking); err == nil {
			r.heard(signals)
		}
		cancel()
	}
}

// heard takes a sample of the guest's load, which may come many times a second.
func (r *Runner) heard(s guestapi.Signals) {
	if kills := s.Activity.OOMKills; kills > r.Observed.Get().OOMKills {
		r.Observed.Update(func(o *runnerapi.Observed) { o.OOMKills = max(o.OOMKills, kills) })
	}
}
