package qemu

import (
	"testing"

	"github.com/bellows-vm/bellows/proto/units"
)

func TestASyncInTheMiddleOfAPassStartsNone(t *testing.T) {
	var c passCounter
	for i, s := range []struct {
		syncs           int
		sent, remaining units.Bytes
		want            int
	}{
		{1, 10, 990, 1},
		{2, 400, 700, 1},
		{3, 800, 350, 1},
		{4, 1010, 150, 2},
		{4, 1100, 60, 2},
		{5, 1170, 40, 3},
		// Several short passes between two samples count once, and none counts without a search.
		{9, 1400, 30, 4},
		{9, 1430, 0, 4},
	} {
		c = c.next(s.syncs, s.sent, s.remaining)
		if c.passes != s.want {
			t.Errorf("sample %d: %d passes, want %d", i, c.passes, s.want)
		}
	}
}
