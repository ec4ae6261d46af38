package vm

import (
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestMemoryIsOwedWhileRoomForItIsSought(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		least, full := runnerapi.Size{CPU: 250, Memory: units.GiB}, runnerapi.Size{CPU: 4000, Memory: 8 * units.GiB}
		has := runnerapi.Resources{Requested: least, PluggedMemory: least.Memory, OnlineMemory: least.Memory}
		r := New(Options{Log: zap.NewNop()})
		r.Machine.Set(runnerapi.Machine{Min: least, Max: full})
		r.Observed.Set(runnerapi.Observed{Resources: has})
		r.desired.Update(func(d *desire) { d.Size = full })
		r.oweOnArrival(has)
		if ceiling := r.ceiling.Get(); ceiling == nil || *ceiling != 7*units.GiB {
			t.Fatal("the allocations of a VM that arrives with less than its size do not wait")
		}

		go r.settleOwed(t.Context())
		for i, step := range []struct {
			seeking        bool
			lasts          time.Duration
			owed, wakeSize runnerapi.Size
		}{
			{false, owedPatience / 2, full, least},
			{true, time.Hour, full, full},
			{false, owedPatience / 2, full, least},
			{false, owedPatience, runnerapi.Size{}, least},
		} {
			r.desired.Update(func(d *desire) { d.Sleep.AwaitingCapacity = step.seeking })
			time.Sleep(step.lasts)
			if owed := r.Observed.Get().RestoreSize; owed != step.owed || r.wakeSize(has) != step.wakeSize {
				t.Errorf("step %d: it is owed %v, and would wake with %v", i, owed, r.wakeSize(has))
			}
		}
	})
}
