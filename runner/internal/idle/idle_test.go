package idle

import (
	"testing"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestWhenAVMSleeps(t *testing.T) {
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
		var stretch Stretch
		now, got := Sample{At: time.Unix(1, 0)}, -1
		for i, c := range seconds {
			var sleep bool
			now = Sample{At: now.At.Add(time.Second), CPU: now.CPU + cpu[c], Size: 1000, Wanted: c == 't'}
			stretch, sleep = stretch.Next(now, runnerapi.SleepSpec{AfterIdle: 10_000, IdleCPU: 100})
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
		wish, first := runnerapi.SleepSpec{AfterIdle: 10_000, IdleCPU: 100}, Sample{At: time.Unix(1, 0)}
		stretch, _ := Stretch{}.Next(first, wish)
		if _, sleep := stretch.Next(Sample{At: first.At.Add(10 * time.Second), CPU: 990 * time.Millisecond, Size: size},
			wish); sleep != want {
			t.Errorf("with %s it sleeps: %v", size, sleep)
		}
	}
}
