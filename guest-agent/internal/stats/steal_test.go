package stats

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/proto/units"
)

func procStat(stolenTicks int64, vcpus int) func() ([]byte, error) {
	return func() ([]byte, error) {
		return fmt.Appendf(nil, "cpu  1 2 3 4 5 6 7 %d 0 0\n%sintr 5\n", stolenTicks, strings.Repeat("cpu0 0\n", vcpus)), nil
	}
}

func TestStealIsCountedOnlyWhereUsageLeavesItOut(t *testing.T) {
	for cmdline, want := range map[string]units.Micros{
		"quiet no-steal-acc\n":     0,
		"no-steal-acc quiet\n":     0,
		"quiet\n":                  50_000,
		"quiet foo=no-steal-acc\n": 50_000,
	} {
		got, err := NewSteal(cmdline).total(procStat(5, 1), usage{})
		if got != want || err != nil {
			t.Errorf("%q: got %d, want %d: %v", cmdline, got, want, err)
		}
	}
}

func TestStealNeitherFallsNorJumps(t *testing.T) {
	var now time.Duration
	s := &Steal{sinceBoot: func() time.Duration { return now }}
	for _, second := range []struct {
		event string
		ticks int64
		vcpus int
		want  units.Micros
	}{
		{"boot", 50, 1, 500_000},
		{"a vCPU is added", 230, 2, 2_300_000},
		{"it is removed", 400, 1, 4_000_000},
		{"it is plugged again", 250, 2, 4_000_000},
		{"the count goes on from there", 260, 2, 4_100_000},
		{"the counter wraps", 1 << 64 / 10_000_000, 2, 4_100_000},
		{"it wraps back", 10, 1, 4_100_000},
		{"some is counted late", 120, 1, 5_200_000},
		{"more than has passed", 420, 1, 5_200_000},
	} {
		now += time.Second
		got, err := s.total(procStat(second.ticks, second.vcpus), usage{})
		if got != second.want || err != nil {
			t.Errorf("%s: got %d, want %d: %v", second.event, got, second.want, err)
		}
	}
}

func TestStealTimeOfAProbeIsNotLoad(t *testing.T) {
	after := stealReading{at: time.Second, stolen: 600_000, vcpus: 1, used: usage{load: 50_000, probes: 150_000}}
	if got := stolenBetween(stealReading{vcpus: 1}, after); got != 150_000 {
		t.Errorf("%d µs count as stolen from the workload", got)
	}
}
