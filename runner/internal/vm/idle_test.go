package vm

import (
	"testing"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestWhenAnIdleVMIsSuspended(t *testing.T) {
	// A character is a second: quiet, with traffic, with a short burst of CPU, or with a whole core.
	cpu := map[rune]time.Duration{
		'.': 20 * time.Millisecond, 't': 20 * time.Millisecond, 'b': 300 * time.Millisecond, 'B': time.Second,
	}
	for seconds, want := range map[string]int{
		"............":             10,
		"....t..............":      14,
		"..b...b.......":           10,
		"..........b...":           11,
		"..BB................":     14,
		"BBBBBBBBBBBBBBBBBBBBBBBB": -1,
		".t.......t.......t......": -1,
	} {
		var period idlePeriod
		now, got := idleSample{at: time.Unix(1, 0)}, -1
		for i, c := range seconds {
			var sleep bool
			now = idleSample{at: now.at.Add(time.Second), cpu: now.cpu + cpu[c], size: 1000, active: c == 't'}
			period, sleep = period.next(now, runnerapi.SleepSpec{AfterIdle: 10_000, IdleCPU: 100})
			if sleep {
				got = i
				break
			}
		}
		if got != want {
			t.Errorf("%s: sleeps in second %d, want %d", seconds, got, want)
		}
	}
}

func TestAVMThatUsesAllOfASmallSizeIsNotIdle(t *testing.T) {
	for size, want := range map[units.MilliCPU]bool{100: false, 1000: true} {
		spec, first := runnerapi.SleepSpec{AfterIdle: 10_000, IdleCPU: 100}, idleSample{at: time.Unix(1, 0)}
		period, _ := idlePeriod{}.next(first, spec)
		if _, sleep := period.next(idleSample{at: first.at.Add(10 * time.Second), cpu: 990 * time.Millisecond, size: size},
			spec); sleep != want {
			t.Errorf("with %s it sleeps: %v", size, sleep)
		}
	}
}
