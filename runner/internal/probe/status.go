// Package probe finds out whether a workload is ready, as the kubelet does for a container.
package probe

import (
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	reasonPending = "ProbePending"
	reasonFailed  = "ProbeFailed"
	// minInterval is the least time between the probes of a workload that is starting.
	minInterval = 200 * time.Millisecond
)

// Pending is why a workload that has just started is not ready.
func Pending() *runnerapi.Problem {
	return &runnerapi.Problem{Reason: reasonPending, Message: "the workload has not passed its readiness probe yet"}
}

// Failure is why one probe failed.
type Failure struct {
	// Cause is the same for the same kind of failure. Output may differ each time.
	Cause, Output string
	TimedOut      bool
}

// Status is the combined result of the probes of one run of a workload.
type Status struct {
	Unready *runnerapi.Problem

	passedOnce          bool
	successes, failures int
	// reported is the cause that Unready gives. latest is the last one, seen repeats times in a row.
	reported, latest string
	repeats          int
}

// Resume returns a status that continues from a known readiness.
func Resume(unready *runnerapi.Problem) Status {
	return Status{Unready: unready, passedOnce: unready == nil}
}

// Delay is the time until the first probe.
func (v Status) Delay(p runnerapi.Probe) time.Duration {
	switch {
	case v.Unready == nil:
		// The VM has just migrated or resumed, and is busy with the clients that waited.
		return p.Period.Duration()
	case v.Unready.Reason == reasonPending:
		return p.InitialDelay.Duration()
	default:
		return 0
	}
}

// Interval is the time between two probes. Until the first success it grows with the time
// spent, so that a workload is found ready at most an eighth late.
func (v Status) Interval(p runnerapi.Probe, spent time.Duration) time.Duration {
	if v.passedOnce {
		return p.Period.Duration()
	}
	return min(max(minInterval, spent/8), p.Period.Duration())
}

// After adds the result of a probe, which is nil for a success. Each change of Unready is
// a write to the API, so its text changes only for a new cause that lasts.
func (v Status) After(p runnerapi.Probe, f *Failure) Status {
	if f == nil {
		v.passedOnce, v.successes, v.failures, v.repeats = true, v.successes+1, 0, 0
		if v.successes >= p.SuccessThreshold {
			v.Unready = nil
		}
		return v
	}
	if f.Cause != v.latest {
		v.latest, v.repeats = f.Cause, 0
	}
	v.successes, v.failures, v.repeats = 0, v.failures+1, v.repeats+1
	if v.Unready == nil && v.failures >= p.FailureThreshold ||
		v.Unready != nil && f.Cause != v.reported && v.repeats >= max(p.FailureThreshold, 2) {
		message := "the readiness probe fails: " + f.Cause
		if f.Output != "" {
			message += ": " + f.Output
		}
		v.reported, v.Unready = f.Cause, &runnerapi.Problem{Reason: reasonFailed, Message: message}
	}
	return v
}
