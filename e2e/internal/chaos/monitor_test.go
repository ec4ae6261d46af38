package chaos

import (
	"slices"
	"testing"
	"time"
)

func TestTheMonitorTellsAMigrationFromTwoCopies(t *testing.T) {
	type used = map[int]time.Duration
	const s, ms = time.Second, time.Millisecond
	for name, c := range map[string]struct {
		samples []used
		two     bool
	}{
		"a migration": {[]used{{1: s}, {1: 2 * s, 2: ms}, {1: 3 * s, 2: s}, {1: 3*s + ms, 2: 2 * s}, {2: 3 * s}},
			false},
		"one that was given up": {[]used{{1: s}, {1: 2 * s, 2: ms}, {1: 3 * s, 2: 9 * ms}, {1: 4 * s}}, false},
		"a source that resumes": {[]used{{1: s}, {1: 2 * s, 2: s}, {1: 3 * s, 2: 2 * s}}, true},
	} {
		var guests duplicateDetector
		if two := slices.ContainsFunc(c.samples, func(u used) bool { return guests.observe(u) != nil }); two != c.two {
			t.Errorf("%s: two copies: %v", name, two)
		}
	}
}

func TestTheMonitorCountsWriters(t *testing.T) {
	const locks = `1: OFDLCK ADVISORY  READ -1 00:2a:7 100 101
2: OFDLCK ADVISORY  READ -1 00:2a:7 201 201
3: OFDLCK ADVISORY  READ -1 00:2a:7 100 103
4: OFDLCK ADVISORY  READ -1 00:2a:8 100 101
5: FLOCK  ADVISORY  WRITE 12 00:2a:7 0 EOF
`
	if got := writers(locks, 0x2a, 7); got != 2 {
		t.Errorf("got %d", got)
	}
}
