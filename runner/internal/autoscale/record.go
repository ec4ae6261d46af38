package autoscale

import (
	"slices"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// maxDecisions is how many decisions a record holds.
const maxDecisions = 32

// decisionLog is the latest decisions, oldest first. It is replaced, never changed, so a pointer
// into it differs exactly when something has happened.
type decisionLog []runnerapi.Decision

func (r decisionLog) latest() *runnerapi.Decision {
	if len(r) == 0 {
		return nil
	}
	return &r[len(r)-1]
}

func (r decisionLog) add(d runnerapi.Decision) decisionLog {
	d.Number = 1
	if len(r) > 0 {
		d.Number += r.latest().Number
	}
	return append(slices.Clone(r[max(len(r)-maxDecisions+1, 0):]), d)
}

func (r decisionLog) granted(room runnerapi.Size, now time.Time) decisionLog {
	d := r.latest()
	if d == nil || !d.Granted.IsZero() || !room.Covers(d.To) {
		return r
	}
	r = slices.Clone(r)
	r.latest().Granted = now
	return r
}

// resized ends the decision that an attempt was for. One that had room for only a part of
// its size stays open, unless that part has failed.
func (r decisionLog) resized(target runnerapi.Size, plugged, now time.Time, failure *runnerapi.Problem) decisionLog {
	for i, d := range slices.Backward(r) {
		if !d.Confirmed.IsZero() || d.Failure != nil {
			break
		}
		if d.To != target && failure == nil {
			continue
		}
		r = slices.Clone(r)
		r[i].Plugged, r[i].Failure = plugged, failure
		if failure == nil {
			r[i].Confirmed = now
		}
		break
	}
	return r
}
