package supervisor

import (
	"github.com/bellows-vm/bellows/internal/driver"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// moveView is what the source's supervisor knows of a move.
type moveView struct {
	decision      driver.Decision
	source        runnerapi.Observed
	sendRequested bool
	outcome       outcome
	lost          bool
}

type moveAction int

const (
	// continueMove carries out the decision, or waits for the target's outcome.
	continueMove moveAction = iota
	// askToAbort is for a source that has exited, and may have committed first.
	askToAbort
	// stayHere keeps the VM. The guest runs on unless its runner has committed or exited.
	stayHere
	// leave deletes the VM here.
	leave
	// endUnconfirmed keeps the disks, but no guest may boot from them.
	endUnconfirmed
)

// decideMove adds to a migration's decision what follows from the target's being out of reach.
func decideMove(v moveView) moveAction {
	stopTarget := v.decision.Action == driver.StopTarget
	over := stopTarget || v.decision.Action == driver.AdoptTarget
	switch {
	case v.outcome == taken:
		return leave
	case stopTarget && (!v.sendRequested || v.source.Result == nil), over && v.outcome == refused:
		return stayHere
	case over && v.lost:
		return endUnconfirmed
	case stopTarget:
		return askToAbort
	default:
		return continueMove
	}
}
