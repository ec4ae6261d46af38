// Package doctor runs named checks and judges whether a host or a cluster is ready for VMs.
package doctor

import (
	"context"
	"fmt"
	"iter"
	"time"
)

const checkTimeout = 30 * time.Second

// Check is one thing that VMs need, or are better off with.
type Check struct {
	Name     string
	Optional bool
	// After names a check without which this one is not worth running.
	After string
	Run   func(context.Context) Finding
}

// Finding is what a check saw. One that has a Fix has failed.
type Finding struct {
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
	// fatal fails a check even if it is optional.
	fatal bool
}

// Good is a check that has passed.
func Good(format string, args ...any) Finding { return Finding{Detail: fmt.Sprintf(format, args...)} }

// Bad is one that has failed.
func Bad(cause any, fix string) Finding { return Finding{Detail: fmt.Sprint(cause), Fix: fix} }

// Fatal is a failure that keeps VMs from running, although the check is optional.
func Fatal(cause any, fix string) Finding {
	return Finding{Detail: fmt.Sprint(cause), Fix: fix, fatal: true}
}

// Outcome sums a check up.
type Outcome string

// The outcomes. A Warning is an optional check that has failed.
const (
	Passed  Outcome = "ok"
	Warning Outcome = "warning"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
)

// Result is a check that has had its turn.
type Result struct {
	Name     string  `json:"name"`
	Required bool    `json:"required"`
	Outcome  Outcome `json:"outcome"`
	Finding
}

// Examine runs checks in order.
func Examine(ctx context.Context, checks []Check) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		passed := map[string]bool{"": true}
		for _, c := range checks {
			r := Result{Name: c.Name, Required: !c.Optional, Outcome: Skipped, Finding: Finding{Detail: "needs " + c.After}}
			if passed[c.After] {
				limited, cancel := context.WithTimeout(ctx, checkTimeout)
				r.Finding = c.Run(limited)
				cancel()
				r.Required = r.Required || r.fatal
				r.Outcome = judge(r.Finding, r.Required)
			}
			passed[c.Name] = r.Outcome == Passed
			if ctx.Err() != nil || !yield(r) {
				return
			}
		}
	}
}

func judge(f Finding, required bool) Outcome {
	switch {
	case f.Fix == "":
		return Passed
	case !required:
		return Warning
	default:
		return Failed
	}
}

// Unmet names the required checks that have not passed.
func Unmet(results []Result) (names []string) {
	for _, r := range results {
		if r.Required && r.Outcome != Passed {
			names = append(names, r.Name)
		}
	}
	return names
}
