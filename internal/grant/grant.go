// Package grant is the runner's side of the rules of runnerapi.Grant. It is shared so that the
// controller's side can be simulated against it.
package grant

import (
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
)

// State is what a runner has asked for, and what it may count on.
type State struct {
	Requested, Granted runnerapi.Size
	Round              int64
}

// Update returns the room of a VM that wants one size and may be using another, given the
// driver's latest grant. Without a grant there is room for everything.
func (r State) Update(wanted, inUse runnerapi.Size, grant *runnerapi.Grant, set *scaling.Settings) State {
	asked, granted := wanted.Max(inUse), r.Granted.Max(inUse)
	if grant == nil {
		granted = asked
	} else if grant.Round == r.Round {
		// A part of a step is of no use, but a bound need not be a whole number of them.
		granted = granted.Max(runnerapi.Size{
			CPU: usable(grant.Size.CPU, asked.CPU, set.CPU), Memory: usable(grant.Size.Memory, asked.Memory, set.Memory),
		})
	}
	if grant != nil && (!asked.Covers(r.Requested) || grant.Round == r.Round && !asked.Covers(grant.Size)) {
		r.Round++
	}
	return State{Requested: asked, Granted: granted.Min(asked), Round: r.Round}
}

func usable[T scaling.Amount](granted, asked T, r scaling.Resource[T]) T {
	switch whole := granted / r.Step * r.Step; {
	case granted >= asked:
		return asked
	case granted >= r.Min:
		return max(whole, r.Min)
	default:
		return whole
	}
}
