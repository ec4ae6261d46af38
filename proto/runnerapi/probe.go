package runnerapi

import "github.com/bellows-vm/bellows/proto/units"

// Probe says when the workload is ready for clients. It has a Command or a Port.
type Probe struct {
	Command []string `json:"command,omitempty"`
	// Port must accept a TCP connection, and answer HTTP if that is set.
	Port uint16     `json:"port,omitempty"`
	HTTP *HTTPProbe `json:"http,omitempty"`

	InitialDelay     units.Millis `json:"initialDelayMs,omitempty"`
	Period           units.Millis `json:"periodMs"`
	Timeout          units.Millis `json:"timeoutMs"`
	SuccessThreshold int          `json:"successThreshold"`
	FailureThreshold int          `json:"failureThreshold"`
}

// HTTPProbe is a GET that must be answered with a status from 200 to 399.
type HTTPProbe struct {
	Path    string              `json:"path,omitempty"`
	TLS     bool                `json:"tls,omitempty"`
	Headers map[string][]string `json:"headers,omitempty"`
}
