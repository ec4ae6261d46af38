package cpulimit

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bellows-vm/bellows/proto/units"
)

func TestQuotaIsOnlyForThreadsThatCouldExceedIt(t *testing.T) {
	for _, c := range []struct {
		threads int
		cpu     units.MilliCPU
		want    *int64
	}{
		{1, 250, new(int64(5000))},
		{1, 1000, nil},
		{1, 1500, nil},
		{2, 1000, new(int64(20_000))},
		{2, 1999, new(int64(39_980))},
		{2, 2000, nil},
	} {
		if diff := cmp.Diff(c.want, quotaMicros(c.threads, c.cpu)); diff != "" {
			t.Errorf("%d threads with %s (-want +got):\n%s", c.threads, c.cpu, diff)
		}
	}
}
