package policy

import (
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
)

// pressingAfter is how long the load must need more than there is room for to be worth a move.
const pressingAfter = 2 * time.Second

// room is the runner's side of the rules of runnerapi.Grant.
type room struct {
	Asked, Granted runnerapi.Size
	Round          int64
	// Short means that the load has needed more than Granted ever since ShortSince.
	Short      bool
	ShortSince time.Duration
}

func (r *room) settle(s *State, set *scaling.Settings, grant *runnerapi.Grant, need runnerapi.Size, heard bool) {
	inUse := runnerapi.Size{CPU: s.CPU.Reach, Memory: s.Memory.Reach}
	asked := s.Wanted()
	asked.Memory = min(asked.Memory+set.Headroom, set.Memory.Max)
	asked = asked.Max(inUse)

	granted := r.Granted.Max(inUse)
	if grant == nil {
		granted = asked
	} else if grant.Round == r.Round {
		// A part of a step is of no use, but a bound need not be a whole number of them.
		granted = granted.Max(runnerapi.Size{CPU: usable(grant.Size.CPU, asked.CPU, set.CPU), Memory: usable(grant.Size.Memory, asked.Memory, set.Memory)})
	}
	if grant != nil && (!asked.Covers(r.Asked) || grant.Round == r.Round && !asked.Covers(grant.Size)) {
		r.Round++
	}
	r.Asked, r.Granted = asked, granted.Min(asked)

	short := heard && !r.Granted.Covers(need)
	if short && !r.Short {
		r.ShortSince = s.Now
	}
	r.Short = short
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

// Scaling returns what the driver is told, but for the latest decision.
func (s State) Scaling() runnerapi.Scaling {
	r := s.Room
	return runnerapi.Scaling{
		Needed: runnerapi.Size{CPU: s.CPU.Goal, Memory: s.Memory.Goal}, Asked: r.Asked, Granted: r.Granted, Round: r.Round,
		Pressing: r.Short && s.Now >= r.ShortSince+pressingAfter,
	}
}
