package vm

import (
	"testing"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

func TestOnlyANewRunLosesReadiness(t *testing.T) {
	running := guestapi.State{Running: true}
	for name, c := range map[string]struct {
		next          guestapi.State
		probed, ready bool
	}{
		"the same run, as after a migration": {running, true, true},
		"an end":                             {guestapi.State{}, true, false},
		"a restart whose end was not seen":   {guestapi.State{Running: true, Restarts: 1}, true, false},
		"a restart with no probe":            {guestapi.State{Running: true, Restarts: 1}, false, true},
	} {
		h := health{workload: running}
		h.setWorkload(c.next, c.probed)
		if (h.unready == nil) != c.ready || h.workload != c.next {
			t.Errorf("%s gives %+v", name, h)
		}
	}
}
