package policy

import (
	"time"

	"github.com/bellows-vm/bellows/internal/grant"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
)

// pressingAfter is how long the load must need more than there is room for to be worth a move.
const pressingAfter = 2 * time.Second

type room struct {
	grant.Room
	// Short means that the load has needed more than Granted ever since ShortSince.
	Short      bool
	ShortSince time.Duration
}

func (r *room) settle(s *State, set *scaling.Settings, given *runnerapi.Grant, need runnerapi.Size, heard bool) {
	wanted := s.Wanted()
	wanted.Memory = min(wanted.Memory+set.Headroom, set.Memory.Max)
	r.Room = r.Settle(wanted, runnerapi.Size{CPU: s.CPU.Reach, Memory: s.Memory.Reach}, given, set)

	short := heard && !r.Granted.Covers(need)
	if short && !r.Short {
		r.ShortSince = s.Now
	}
	r.Short = short
}

// Scaling returns what the driver is told, but for the latest decision.
func (s State) Scaling() runnerapi.Scaling {
	r := s.Room
	return runnerapi.Scaling{
		Needed: runnerapi.Size{CPU: s.CPU.Goal, Memory: s.Memory.Goal}, Asked: r.Asked, Granted: r.Granted, Round: r.Round,
		Pressing: r.Short && s.Now >= r.ShortSince+pressingAfter,
	}
}
