package usage

import (
	"math"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

var (
	start = time.Unix(2e9, 0)
	has   = runnerapi.Resources{OnlineVCPUs: 2, OnlineMemory: units.GiB}
)

func TestASteadyGuestIsReportedOnceAMinuteAndAKillAtOnce(t *testing.T) {
	var g Gauge
	var s guestapi.Signals
	reports := 0
	for d := time.Duration(0); d < 10*time.Minute; d += guestapi.BusyInterval {
		s.Memory.Available, s.Activity = 768*units.MiB, guestapi.Activity{
			At: units.ToMicros(d), CPUUsed: units.ToMicros(d / 2),
		}
		var report bool
		g, report = g.Observe(start.Add(d), s, units.GiB, has)
		if report {
			reports++
		}
	}
	if want := (runnerapi.Size{CPU: 500, Memory: 256 * units.MiB}); g.Recent != want || reports < 9 || reports > 11 {
		t.Errorf("%d reports, and a use of %+v", reports, g.Recent)
	}
	s.Activity.OOMKills = 1
	if g, report := g.Observe(start.Add(10*time.Minute), s, units.GiB, has); !report || g.OOMKills != 1 ||
		g.History.KilledWith != units.GiB {
		t.Errorf("after a kill: %v, %+v", report, g.Load)
	}
}

func TestAGuestCannotClaimMoreThanItHas(t *testing.T) {
	g, _ := Gauge{}.Observe(start, guestapi.Signals{Activity: guestapi.Activity{CPUUsed: math.MinInt64}}, units.GiB, has)
	g, _ = g.Observe(start.Add(SampleInterval), guestapi.Signals{
		Memory:   guestapi.MemoryUse{HotplugMemory: math.MaxInt64, Available: math.MinInt64},
		Activity: guestapi.Activity{At: 1, CPUUsed: math.MaxInt64},
	}, units.GiB, has)
	if want := (runnerapi.Size{CPU: 2 * units.CPU, Memory: units.GiB}); g.Recent != want {
		t.Errorf("a use of %+v", g.Recent)
	}
}

func TestFloodOfKillsIsReportedOnceASecond(t *testing.T) {
	var g Gauge
	var s guestapi.Signals
	reports := 0
	for d := time.Duration(0); d < time.Minute; d += 5 * time.Millisecond {
		s.Activity.OOMKills++
		var report bool
		g, report = g.Observe(start.Add(d), s, units.GiB, has)
		if report {
			reports++
		}
	}
	if g, report := g.Observe(start.Add(time.Minute), s, units.GiB, has); reports != 60 || !report ||
		g.OOMKills != 12_000 {
		t.Errorf("%d reports, and then %t with %d kills", reports, report, g.OOMKills)
	}
}
