package idle

import (
	"testing"
	"time"
)

func TestASuspensionWaitsForRequestsInFlight(t *testing.T) {
	for name, c := range map[string]struct {
		inFlight int
		called   bool
		waited   time.Duration
		want     Step
	}{
		"no client":             {want: Sleep},
		"a slow answer":         {inFlight: 1, waited: SuspendPatience - 1, want: Wait},
		"one that came in time": {waited: SuspendPatience, want: Sleep},
		"one that did not":      {inFlight: 1, waited: SuspendPatience, want: Refuse},
		"a client that goes on": {inFlight: 1, called: true, want: Sleep},
	} {
		if got := Suspend(c.inFlight, c.called, c.waited); got != c.want {
			t.Errorf("%s: step %d, want %d", name, got, c.want)
		}
	}
}
