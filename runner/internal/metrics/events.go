package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bellows-vm/bellows/internal/metric"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// stages names the spans between a decision's five times.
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

// Confirmed times those stages of a decision that it has been through.
func (e *Events) Confirmed(d runnerapi.Decision) {
	times := [...]time.Time{d.Signal, d.Decided, d.Granted, d.Plugged, d.Confirmed}
	for i, stage := range stages {
		if from, to := times[i], times[i+1]; !from.IsZero() && !to.IsZero() {
			e.stages.WithLabelValues(stage).Observe(max(to.Sub(from), 0).Seconds())
		}
	}
}

// Resized takes the outcome of a resize, whoever asked for it.
func (e *Events) Resized(took time.Duration, failure *runnerapi.Problem) {
	if failure != nil {
		e.failures.WithLabelValues().Inc()
	} else {
		e.resizes.WithLabelValues().Observe(took.Seconds())
	}
}

// Woke times a wake.
func (e *Events) Woke(took time.Duration) { e.wakes.WithLabelValues().Observe(took.Seconds()) }
