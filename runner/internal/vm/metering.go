package vm

import (
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/gauge"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
)

// copyOfUsage returns a Usage that may be changed, which the one in o may not.
func copyOfUsage(o *runnerapi.Observed) *runnerapi.Usage {
	if o.Usage == nil {
		return &runnerapi.Usage{}
	}
	return new(*o.Usage)
}

func (r *Runner) reportRecords(boot string, records []runnerapi.UsageRecord) {
	r.Observed.Update(func(o *runnerapi.Observed) {
		u := copyOfUsage(o)
		o.Usage, u.Boot, u.Records = u, boot, records
	})
}

// reportResources keeps the meter in step with what the guest has confirmed.
func (r *Runner) reportResources(now runnerapi.Resources) {
	r.meter.Resize(now.CPU)
	r.Observed.Update(func(o *runnerapi.Observed) { o.Resources = now })
}

// takeOverUsage goes on where a source that has committed left off. One of a release that does
// not meter offers nothing, and then the accounts begin here.
func (r *Runner) takeOverUsage(offer migrate.Offer, offeredAt time.Time, handover migrate.Handover) {
	at := time.Now()
	if m := offer.Meter; m != nil && handover.MeterClock > 0 {
		// The source's own clock also covers the time that the offer took to get here.
		at = at.Add(-(handover.MeterClock - m.Clock).Duration())
	} else if m != nil {
		at = offeredAt
	}
	r.meter.Start(offer.Meter, at)
	if offer.Use != nil {
		r.gauge.Set(gauge.Gauge{Saved: *offer.Use})
		r.reportUse(*offer.Use)
	}
}
