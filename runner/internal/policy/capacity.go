package policy

import (
	"time"

	"github.com/bellows-vm/bellows/internal/grant"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
)

// urgentAfter is how long the load must exceed the grant to justify a migration.
const urgentAfter = 2 * time.Second

// refusalTimeout is how long memory must have been lacking before a refusal counts as final. None counts at once, since
// it may be the reply to an earlier request for CPU.
var refusalTimeout = map[runnerapi.Refusal]time.Duration{
	runnerapi.RefusedPermanently: 2 * time.Second, runnerapi.RefusedTemporarily: time.Minute,
}

type capacity struct {
	grant.State
	// Short means that the load has needed more than Granted ever since ShortSince.
	Short      bool
	ShortSince time.Duration
	// LacksMemory is the same for memory alone, and restarts whenever some is granted.
	LacksMemory      bool
	LacksMemorySince time.Duration
	// Refused means that no more memory will be granted. RefusedAt, unless zero, is when it becomes true.
	Refused   bool
	RefusedAt time.Duration
}

func (r *capacity) step(s *State, set *scaling.Settings, given *runnerapi.Grant, need runnerapi.Size, sampled bool) {
	wanted, had := s.Wanted(), r.Granted.Memory
	wanted.Memory = min(wanted.Memory+set.Headroom, set.Memory.Max)
	r.State = r.Update(wanted, runnerapi.Size{CPU: s.CPU.Reach, Memory: s.Memory.Reach}, given, set)

	short := sampled && !r.Granted.Covers(need)
	if short && !r.Short {
		r.ShortSince = s.Now
	}
	r.Short = short

	lacks := sampled && need.Memory > r.Granted.Memory
	if !r.LacksMemory || r.Granted.Memory > had {
		r.LacksMemorySince = s.Now
	}
	r.LacksMemory, r.RefusedAt = lacks, 0
	if lacks && given != nil && refusalTimeout[given.Refusal] > 0 {
		r.RefusedAt = r.LacksMemorySince + refusalTimeout[given.Refusal]
	}
	r.Refused = r.RefusedAt > 0 && s.Now >= r.RefusedAt
}

// Scaling returns the report for the driver, without the latest decision.
func (s State) Scaling() runnerapi.Scaling {
	r := s.Capacity
	return runnerapi.Scaling{
		Needed: runnerapi.Size{CPU: s.CPU.Goal, Memory: s.Memory.Goal}, Requested: r.Requested,
		Granted: r.Granted, Round: r.Round,
		Urgent: r.Short && s.Now >= r.ShortSince+urgentAfter,
	}
}
