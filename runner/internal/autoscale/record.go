package autoscale

import (
	"slices"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// kept is how many decisions a record holds.
const kept = 32

// record is the latest decisions, oldest first. It is replaced, never changed, so a pointer
// into it differs exactly when something has happened.
type record []runnerapi.Decision

func (r record) latest() *runnerapi.Decision {
	if len(r) == 0 {
		return nil
	}
	return &r[len(r)-1]
}

func (r record) add(d runnerapi.Decision) record {
	d.Number = 1
	if len(r) > 0 {
		d.Number += r.latest().Number
	}
	return append(slices.Clone(r[max(len(r)-kept+1, 0):]), d)
}

func (r record) granted(room runnerapi.Size, now time.Time) record {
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
func (r record) resized(target runnerapi.Size, plugged, now time.Time, failure *runnerapi.Problem) record {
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
