package vm

import (
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

func TestAVMThatIsNotAdmittedWakesInItsReservationAndKeepsToIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		least, full := runnerapi.Size{CPU: 250, Memory: 2 * units.GiB}, runnerapi.Size{CPU: 4000, Memory: 8 * units.GiB}
		r := New(Options{Log: zap.NewNop()})
		r.machine = runnerapi.Machine{Min: runnerapi.Size{CPU: 250, Memory: units.GiB}, Max: full, MemoryStep: units.GiB}
		r.Observed.Set(runnerapi.Observed{Sleep: &runnerapi.Sleep{Number: 2}})
		s := &slumber{vm: migrate.Offer{Hardware: qemu.Hardware{BootMemory: units.GiB, Plugged: 128 * units.MiB}}}
		tell := func(wish runnerapi.SleepSpec) desire {
			wish.Gated = true
			err := r.Desire(runnerapi.Desired{Machine: r.machine, Size: full, Grant: &runnerapi.Grant{Size: full}, Sleep: wish})
			if err != nil {
				t.Fatal(err)
			}
			return r.desired.Get()
		}

		reserved := runnerapi.SleepSpec{Admitted: 1, WakeAnywayAfter: 3000}
		d := tell(reserved)
		time.Sleep(time.Hour)
		r.heed(s, d, "a packet came", visits{})
		impatient := s.outOfPatience(d)
		if r.mayWake(s, d) {
			t.Error("it gives its driver no time")
		}
		<-impatient
		if !r.mayWake(s, d) || r.mayWake(s, tell(runnerapi.SleepSpec{Admitted: 1})) {
			t.Error("it must wake if room is reserved, and only then")
		}

		r.limitUnlessAdmitted(s)
		for _, d := range []desire{r.desired.Get(), tell(reserved)} {
			if d.Size != least || d.Grant.Size != (runnerapi.Size{}) {
				t.Errorf("before it is admitted, it may have %v and is granted %v", d.Size, d.Grant.Size)
			}
		}
		for _, d := range []desire{tell(runnerapi.SleepSpec{Admitted: 2}), tell(runnerapi.SleepSpec{})} {
			if d.Size != full || d.Grant.Size != full {
				t.Errorf("once it is admitted, it may have %v and is granted %v", d.Size, d.Grant.Size)
			}
		}
	})
}
