package reconcile

import (
	"fmt"
	"testing"
	"time"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func (w *scaled) sleeps(waking string) {
	size := sized(1000, 1)
	w.observed = runnerapi.Observed{
		Phase: runnerapi.Sleeping, Resources: runnerapi.Resources{Requested: size},
		Sleep: &runnerapi.Sleep{Number: 1, Since: time.Unix(1, 0), WakeSize: size, Waking: waking},
	}
	w.say(w.home(), w.observed)
}

func (w *scaled) wantSleep(want string) {
	w.Helper()
	wish := w.told().Sleep
	w.equal(fmt.Sprint(w.vm().Status.Phase, " ", requested(w.home()), " ", !wish.Gated || wish.Admitted == 1), want)
}

func TestASleepingVMWakesOnlyInRoomThatTheKubeletHasGiven(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.sleeps("")
		w.settle()
		w.wantSleep("Sleeping 10m 48Mi false")

		// The pod's status still shows the old room, which the kubelet may give away any moment.
		w.sleeps("a packet came")
		w.settle()
		w.wantSleep("Sleeping 10m 48Mi false")
		w.kubeletActs()
		w.settle()
		w.wantSleep("Sleeping 1100m 1224Mi false")
		w.converge()
		w.wantSleep("Sleeping 1100m 1224Mi true")
	})
}

func TestAVMWithNoRoomToWakeInMovesToSome(t *testing.T) {
	withScaledVM(t, func(w *scaled) {
		w.sleeps("")
		w.editSpec(func(a *v1.Autoscaling) { a.MigrateToGrow = nil })
		w.full = true
		w.sleeps("a packet came")
		w.converge()
		w.wantSleep("PreMigrating 1100m 1224Mi false")
		w.equal(requested(w.target()), "1100m 1224Mi")
	})
}
