package metering

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// metrics have no label for a VM, so that their number does not grow with the fleet.
type metrics struct {
	cpu, active                 *prometheus.CounterVec
	delivered, failures, losses prometheus.Counter
	waiting                     prometheus.Gauge
	namespaces                  map[string]bool
}

func newMetrics(r prometheus.Registerer) *metrics {
	f, labels := promauto.With(r), []string{"namespace"}
	opts := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: "bellows_usage_" + name, Help: help}
	}
	return &metrics{
		cpu:        f.NewCounterVec(opts("cpu_seconds_total", "Running time of VMs, times the CPUs that their guests confirmed."), labels),
		active:     f.NewCounterVec(opts("active_seconds_total", "Running time of VMs."), labels),
		delivered:  f.NewCounter(opts("delivered_records_total", "Records that the receiver has accepted.")),
		failures:   f.NewCounter(opts("push_failures_total", "Requests that the receiver has not accepted.")),
		losses:     f.NewCounter(opts("dropped_records_total", "Records of ended VMs that were given up for lack of room.")),
		waiting:    f.NewGauge(prometheus.GaugeOpts(opts("waiting_records", "Records that the receiver has yet to accept."))),
		namespaces: map[string]bool{},
	}
}

func (m *metrics) count(namespace string, records []runnerapi.UsageRecord) {
	for _, r := range records {
		m.namespaces[namespace] = true
		m.cpu.WithLabelValues(namespace).Add(float64(max(r.CPUSeconds, 0)))
		m.active.WithLabelValues(namespace).Add(float64(max(r.ActiveSeconds, 0)))
	}
}

// follow drops the series of namespaces that have no account left.
func (m *metrics) follow(l ledger) {
	used, waiting := map[string]bool{}, 0
	for _, a := range l {
		used[a.Namespace], waiting = true, waiting+len(a.Records)
	}
	m.waiting.Set(float64(waiting))
	for namespace := range m.namespaces {
		if !used[namespace] {
			m.cpu.DeleteLabelValues(namespace)
			m.active.DeleteLabelValues(namespace)
			delete(m.namespaces, namespace)
		}
	}
}
