// Package metrics exports a VM's network byte counters to Prometheus.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/bellows-vm/bellows/runner/internal/network"
)

// Path is where they are served, on the health port.
const Path = "/metrics"

var (
	received = prometheus.NewDesc("bellows_vm_network_receive_bytes_total", "Bytes that the guest has received under this runner.", []string{"interface"}, nil)
	sent     = prometheus.NewDesc("bellows_vm_network_transmit_bytes_total", "Bytes that the guest has sent under this runner.", []string{"interface"}, nil)
)

// Handler calls read at each scrape, so that counting costs nothing in between.
func Handler(read func() ([]network.Traffic, error)) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(read))
	// A compressor takes more memory than all the rest, and any pod may scrape.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 4})
}

type collector func() ([]network.Traffic, error)

func (collector) Describe(out chan<- *prometheus.Desc) {
	out <- received
	out <- sent
}

func (read collector) Collect(out chan<- prometheus.Metric) {
	all, err := read()
	if err != nil {
		out <- prometheus.NewInvalidMetric(received, err)
	}
	for _, t := range all {
		out <- prometheus.MustNewConstMetric(received, prometheus.CounterValue, float64(t.Received), t.Interface)
		out <- prometheus.MustNewConstMetric(sent, prometheus.CounterValue, float64(t.Sent), t.Interface)
	}
}
