//go:build !race

package vm

import (
	"testing"

	"github.com/bellows-vm/bellows/controller/internal/pod"
)

// The race detector would make this ten times slower, and it has only one goroutine to check.
func TestTheClaimsWithTheDataSurviveAFaultAtAnyStepOfAMigration(t *testing.T) {
	for name, fault := range map[string]func(*moving){
		"both runners die":                    (*moving).killRunners,
		"the VM is deleted and created again": (*moving).recreateVM,
		"the controller restarts": func(w *moving) {
			runners, settings := w.reconciler.Runners, w.reconciler.Settings
			w.restart()
			w.reconciler.Runners, w.reconciler.Settings = runners, settings
		},
		"a new claim is deleted": func(w *moving) {
			if c := w.claimObjects(); pod.Uncommitted(&c[len(c)-1]) {
				w.deleteInUse(&c[len(c)-1])
			}
		},
		"the runners die, and only one claim is committed": func(w *moving) {
			if c := w.claimObjects(); len(w.movedTo) > 0 && pod.Uncommitted(&c[len(c)-1]) {
				w.must(w.api.Update(w.Context(), commitEdit(&c[len(c)-1]).after))
			}
			w.killRunners()
		},
	} {
		t.Run(name, func(t *testing.T) {
			finished := false
			for ticks := 0; !finished; ticks++ {
				withTemplates(t, func(w *moving) {
					m := w.createMigration("away")
					for range ticks {
						w.tick()
					}
					finished = len(w.movedTo) > 0 && len(w.claimNames()) == 2
					fault(w)
					w.wantOnlyWholeClaims()
					if ticks > 20 {
						w.Fatalf("the migration does not finish: %s", w.stateOf(m))
					}
				})
				finished = finished || t.Failed()
			}
		})
	}
}
