// Package metrics exports the metrics of a runner and its guest to Prometheus.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/bellows-vm/bellows/internal/metric"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/network"
)

// State is what a scrape shows, beside the Events.
type State struct {
	Observed runnerapi.Observed
	// Guest is nil unless a guest runs and has been sampled.
	Guest   *Guest
	Traffic []network.Traffic
	Disks   []runnerapi.DiskUse
}

// Guest is the latest sample.
type Guest struct {
	Age         time.Duration
	Used, Cache units.Bytes
	Activity    guestapi.Activity
}

// Handler calls read at each scrape, so that counting costs nothing in between.
func Handler(events *Events, read func() (State, error)) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(events.decisions, events.stages, events.resizes, events.failures, events.wakes,
		metric.AtScrape(func(report metric.Report) error {
			state, err := read()
			state.report(report)
			return err
		}))
	// A compressor takes more memory than all the rest, and any pod may scrape.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 4})
}

func (s State) report(report metric.Report) {
	o := s.Observed
	report(metric.Phase, 1, string(o.Phase))
	// The other end of a migration, or a suspended VM, must not count in a sum of sizes.
	if o.Phase == runnerapi.Running {
		r := o.Resources
		cores := func(m units.MilliCPU) float64 { return float64(m) / float64(units.CPU) }
		report(metric.CPU, cores(r.Requested.CPU), "requested")
		report(metric.CPU, float64(r.PluggedVCPUs), "plugged")
		report(metric.CPU, cores(r.CPU), "online")
		report(metric.Memory, float64(r.Requested.Memory), "requested")
		report(metric.Memory, float64(r.PluggedMemory), "plugged")
		report(metric.Memory, float64(r.OnlineMemory), "online")
		report(metric.Restarts, float64(max(o.Workload.Restarts, 0)))
		report(metric.GuestOOMKills, float64(o.OOMKills))
		for _, d := range s.Disks {
			report(metric.GuestDiskUsed, float64(d.Used), d.Name)
			report(metric.GuestDiskCapacity, float64(d.Capacity), d.Name)
			report(metric.GuestInodesUsed, float64(d.UsedInodes), d.Name)
			report(metric.GuestInodes, float64(d.Inodes), d.Name)
		}
	}
	if g := s.Guest; g != nil {
		seconds := func(m units.Micros) float64 { return max(float64(m), 0) / 1e6 }
		report(metric.GuestSilence, g.Age.Seconds())
		report(metric.GuestCPU, seconds(g.Activity.CPUUsed))
		report(metric.GuestWaited, seconds(g.Activity.CPUWaited))
		report(metric.GuestThrottled, seconds(g.Activity.CPUThrottled))
		report(metric.GuestStalled, seconds(g.Activity.MemoryStalled))
		report(metric.GuestMemory, float64(g.Used))
		report(metric.GuestCache, float64(g.Cache))
	}
	for _, t := range s.Traffic {
		report(metric.Received, float64(t.Received), t.Interface)
		report(metric.Sent, float64(t.Sent), t.Interface)
	}
}

var stages = [...]string{"decide", "grant", "plug", "confirm"}

// Events counts and times what happens between scrapes.
type Events struct {
	decisions, failures    *prometheus.CounterVec
	stages, resizes, wakes *prometheus.HistogramVec
}

// NewEvents starts every series at zero, or a rate would miss its first event.
func NewEvents() *Events {
	e := &Events{
		decisions: metric.Decisions.Counters(), failures: metric.ResizeFailures.Counters(),
		stages: metric.Stages.Histograms(), resizes: metric.Resizes.Histograms(), wakes: metric.Wakes.Histograms(),
	}
	for _, direction := range []string{"up", "down", "neither"} {
		e.decisions.WithLabelValues(direction)
	}
	for _, stage := range stages {
		e.stages.WithLabelValues(stage)
	}
	e.failures.WithLabelValues()
	e.resizes.WithLabelValues()
	e.wakes.WithLabelValues()
	return e
}

// Decided counts a decision. One that grows either resource is up.
func (e *Events) Decided(d runnerapi.Decision) {
	direction := "down"
	if d.From == d.To {
		direction = "neither"
	} else if !d.From.Covers(d.To) {
		direction = "up"
	}
	e.decisions.WithLabelValues(direction).Inc()
}

// Confirmed records the duration of each stage that a decision went through.
func (e *Events) Confirmed(d runnerapi.Decision) {
	times := [...]time.Time{d.Signal, d.Decided, d.Granted, d.Plugged, d.Confirmed}
	for i, stage := range stages {
		if from, to := times[i], times[i+1]; !from.IsZero() && !to.IsZero() {
			e.stages.WithLabelValues(stage).Observe(max(to.Sub(from), 0).Seconds())
		}
	}
}

// Resized records the outcome of any resize.
func (e *Events) Resized(took time.Duration, failure *runnerapi.Problem) {
	if failure != nil {
		e.failures.WithLabelValues().Inc()
	} else {
		e.resizes.WithLabelValues().Observe(took.Seconds())
	}
}

// Woke records the duration of a resume.
func (e *Events) Woke(took time.Duration) { e.wakes.WithLabelValues().Observe(took.Seconds()) }
