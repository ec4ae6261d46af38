package probe

import (
	"cmp"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// Docker's defaults for a HEALTHCHECK.
const (
	defaultInterval, defaultTimeout, startInterval = 30 * time.Second, 30 * time.Second, 5 * time.Second
	defaultRetries                                 = 3
)

// Of returns the probe of a machine's workload: its own, or else its image's, or nil.
func Of(m runnerapi.Machine, workload guestapi.State) *runnerapi.Probe {
	h := workload.HealthCheck
	if m.Readiness != nil || !m.ImageHealthCheck || h == nil || len(h.Command) == 0 {
		return m.Readiness
	}
	// These come from the guest, which must not make its runner spin.
	bounded := func(value units.Millis, fallback time.Duration) units.Millis {
		return min(max(cmp.Or(value, units.ToMillis(fallback)), units.ToMillis(minInterval)), units.ToMillis(24*time.Hour))
	}
	return &runnerapi.Probe{
		Command: h.Command, Period: bounded(h.Interval, defaultInterval), Timeout: bounded(h.Timeout, defaultTimeout),
		StartPeriod: bounded(h.StartPeriod, 0), StartInterval: units.ToMillis(startInterval),
		SuccessThreshold: 1, FailureThreshold: max(cmp.Or(h.Retries, defaultRetries), 1),
	}
}
