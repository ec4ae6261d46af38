package ext4

import (
	"testing"

	"github.com/bellows-vm/bellows/proto/units"
	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

func TestPlan(t *testing.T) {
	const mi, gi = units.MiB, units.GiB
	for name, c := range map[string]struct {
		usage usage
		size  units.Bytes
		want  Geometry
	}{
		"default":       {usage{400 * mi, 15000}, 0, Geometry{gi, 65536, 64 * mi}},
		"much data":     {usage{4 * gi, 15000}, 0, Geometry{5632 * mi, 360448, 128 * mi}},
		"many files":    {usage{10 * mi, 400000}, 0, Geometry{2 * gi, 500000, 128 * mi}},
		"size is given": {usage{mi, 10}, 64*mi - 1, Geometry{64 * mi, 8192, 4 * mi}},
	} {
		if got, err := c.usage.plan(c.size); got != c.want || err != nil {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, c.want)
		}
	}

	_, err := usage{400 * mi, 15000}.plan(256 * mi)
	it.WantError(t, err, "does not fit in 256Mi: use --size 448Mi or more")
	_, err = usage{mi, 1}.plan(2 * units.TiB)
	it.WantError(t, err, "limited to 1Ti")
}
