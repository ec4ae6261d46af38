package autoscale

import (
	"testing"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestADecisionEndsOnlyWithItsOwnSize(t *testing.T) {
	gi := func(n units.Bytes) runnerapi.Size { return runnerapi.Size{CPU: units.CPU, Memory: n * units.GiB} }
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	before := decisionLog{}.add(runnerapi.Decision{To: gi(2)}).add(runnerapi.Decision{To: gi(4)})

	partly := before.granted(gi(3), at(1)).resized(gi(3), at(2), at(3), nil)
	if partly.latest() != before.latest() {
		t.Errorf("a part of the size changed the decision: %+v", partly)
	}
	done := partly.granted(gi(5), at(4)).resized(gi(4), at(5), at(6), nil)
	if d := done.latest(); d.Granted != at(4) || d.Plugged != at(5) || d.Confirmed != at(6) ||
		!done[0].Confirmed.IsZero() {
		t.Errorf("got %+v", done)
	}
	if d := before.resized(gi(3), at(2), at(3), &runnerapi.Problem{}).
		latest(); d.Failure == nil || !d.Confirmed.IsZero() || before.latest().Failure != nil {
		t.Errorf("after a failure: %+v, and before it: %+v", d, before)
	}
}

func TestTheDecisionLogIsBounded(t *testing.T) {
	var r decisionLog
	for range 1000 {
		r = r.add(runnerapi.Decision{})
	}
	if len(r) != maxDecisions || r.latest().Number != 1000 || r[0].Number != 1000-maxDecisions+1 {
		t.Errorf("%d decisions, from %d to %d", len(r), r[0].Number, r.latest().Number)
	}
}
