package migrate

import (
	"testing"

	"github.com/bellows-vm/bellows/proto/units"
)

func TestAllowedPauseDoublesUpToItsBudget(t *testing.T) {
	for passes, want := range map[int]units.Millis{0: 20, 5: 20, 6: 40, 10: 40, 11: 80, 30: 640, 31: 1280, 1 << 30: 1280} {
		if got := allowedPause(passes); got != want {
			t.Errorf("after %d passes: got %d ms, want %d", passes, got, want)
		}
	}
}

func TestPausesAreExhaustedOnceTheLongestHasBeenTried(t *testing.T) {
	for passes, want := range map[int]bool{0: false, 31: false, 35: false, 36: true, 1 << 30: true} {
		if got := pausesExhausted(passes); got != want {
			t.Errorf("after %d passes: got %t", passes, got)
		}
	}
}

func TestOutrunsOnePass(t *testing.T) {
	const mib, gib = units.MiB, units.GiB
	for _, c := range []struct {
		name                    string
		rate, memory, bandwidth units.Bytes
		want                    bool
	}{
		{"idle", 0, 64 * gib, mib, false},
		{"slow writer", 20 * mib, gib, gib, false},
		{"slow writer, no limit", 20 * mib, gib, 0, false},
		{"slow writer, slower copy", 20 * mib, gib, 16 * mib, true},
		{"slow writer, long pass", 20 * mib, 16 * gib, gib, true},
		{"fast writer", 200 * mib, gib, gib, true},
		{"all of it fits in a pause", 10 * gib, 256 * mib, mib, false},
	} {
		if got := outrunsOnePass(c.rate, c.memory, c.bandwidth); got != c.want {
			t.Errorf("%s: got %t", c.name, got)
		}
	}
}
