package vmimage

import "github.com/bellows-vm/bellows/proto/units"

// HealthCheck is an image's HEALTHCHECK. A zero field means Docker's default.
type HealthCheck struct {
	// Command exits with 0 while the workload is healthy. It runs as an exec command does.
	Command  []string     `json:"command"`
	Interval units.Millis `json:"intervalMs,omitempty"`
	Timeout  units.Millis `json:"timeoutMs,omitempty"`
	// StartPeriod is how long a workload that has never passed may fail without that being reported.
	StartPeriod units.Millis `json:"startPeriodMs,omitempty"`
	// Retries is how many failures in a row make the workload unhealthy.
	Retries int `json:"retries,omitempty"`
}
