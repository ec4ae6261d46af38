package usage

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/bellows-vm/bellows/internal/metric"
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
	counter := func(m metric.Metric) prometheus.Counter {
		c := m.Counters()
		r.MustRegister(c)
		return c.WithLabelValues()
	}
	cpu, active, waiting := metric.UsageCPU.Counters(), metric.UsageActive.Counters(), metric.UsageWaiting.Gauges()
	r.MustRegister(cpu, active, waiting)
	return &metrics{
		cpu: cpu, active: active, waiting: waiting.WithLabelValues(), namespaces: map[string]bool{},
		delivered: counter(metric.UsageDelivered), failures: counter(metric.UsagePushFailure),
		losses: counter(metric.UsageDropped),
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
