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
