// Package grant is the runner's side of the rules of runnerapi.Grant. It is shared so that the
// controller's side can be simulated against it.
package grant

import (
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
)

// State is what a runner has requested, and what it may rely on.
type State struct {
	Requested, Granted runnerapi.Size
	Round              int64
}

// Update returns the next state of a VM that wants one size and may be using another, given the
// driver's latest grant. A nil grant means that capacity is unlimited.
func (r State) Update(wanted, inUse runnerapi.Size, grant *runnerapi.Grant, set *scaling.Settings) State {
	requested, granted := wanted.Max(inUse), r.Granted.Max(inUse)
	if grant == nil {
		granted = requested
	} else if grant.Round == r.Round {
		// A part of a step is of no use, but a bound need not be a whole number of them.
		granted = granted.Max(runnerapi.Size{
			CPU: usable(grant.Size.CPU, requested.CPU, set.CPU), Memory: usable(grant.Size.Memory, requested.Memory, set.Memory),
		})
	}
	if grant != nil && (!requested.Covers(r.Requested) || grant.Round == r.Round && !requested.Covers(grant.Size)) {
		r.Round++
	}
	return State{Requested: requested, Granted: granted.Min(requested), Round: r.Round}
}

func usable[T scaling.Amount](granted, requested T, r scaling.Resource[T]) T {
	switch whole := granted / r.Step * r.Step; {
	case granted >= requested:
		return requested
	case granted >= r.Min:
		return max(whole, r.Min)
	default:
		return whole
	}
}
