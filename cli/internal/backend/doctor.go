package backend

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

// Pass is a check that has passed.
func Pass(format string, args ...any) Finding { return Finding{Detail: fmt.Sprintf(format, args...)} }

// Fail is one that has failed.
func Fail(cause any, fix string) Finding { return Finding{Detail: fmt.Sprint(cause), Fix: fix} }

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

// CheckResult is a check that has had its turn.
type CheckResult struct {
	Name     string  `json:"name"`
	Required bool    `json:"required"`
	Outcome  Outcome `json:"outcome"`
	Finding
}

// RunChecks runs checks in order.
func RunChecks(ctx context.Context, checks []Check) iter.Seq[CheckResult] {
	return func(yield func(CheckResult) bool) {
		passed := map[string]bool{"": true}
		for _, c := range checks {
			r := CheckResult{Name: c.Name, Required: !c.Optional, Outcome: Skipped, Finding: Finding{Detail: "needs " + c.After}}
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

// FailedChecks names the required checks that have not passed.
func FailedChecks(results []CheckResult) (names []string) {
	for _, r := range results {
		if r.Required && r.Outcome != Passed {
			names = append(names, r.Name)
		}
	}
	return names
}
