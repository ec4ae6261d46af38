package vm

import (
	"testing"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestAProbeNeitherKeepsAVMAwakeNorHidesItsLoad(t *testing.T) {
	spec := runnerapi.SleepSpec{AfterIdle: 10_000, IdleCPU: 100}
	// In each second a probe takes a whole core for some time, and the workload a percentage of one all the time.
	for _, c := range []struct {
		probe, percent time.Duration
		sleepsAfter    int
	}{{500 * time.Millisecond, 1, 10}, {500 * time.Millisecond, 15, 0}, {time.Second, 100, 0}} {
		var cost probeCost
		var period idlePeriod
		now, cpu, slept := time.Unix(1, 0), time.Duration(0), 0
		for second := 0; second < 60 && slept == 0; second++ {
			var idle bool
			period, idle = period.next(cost.without(idleSample{at: now, cpu: cpu, size: 2 * units.CPU}), spec)
			if idle {
				slept = second
			}
			cost.begin(now, cpu)
			cost.end(now.Add(c.probe), cpu+c.probe+c.probe*c.percent/100)
			now, cpu = now.Add(time.Second), cpu+c.probe+time.Second*c.percent/100
		}
		if slept != c.sleepsAfter {
			t.Errorf("with a probe of %s and a load of %d%% it sleeps after %d s", c.probe, c.percent, slept)
		}
	}
}
