package history

import (
	"testing"
	"time"

	"github.com/bellows-vm/bellows/proto/units"
)

var start = time.Unix(2e9, 0)

func TestPercentilesFollowTheRecentPast(t *testing.T) {
	u := Sample(start, 9*time.Hour, 2000, 4*units.GiB).Plus(Sample(start, time.Hour, 100, units.GiB))
	if low, cpu, memory := u.CPUFor(0.05), u.CPUFor(0.5), u.MemoryFor(1); low < 100 || low > 110 || cpu < 2000 ||
		cpu > 2200 || memory < 4*units.GiB || memory > 4506*units.MiB {
		t.Errorf("%s, %s and %s", low, cpu, memory)
	}
	u = u.Plus(Sample(start.Add(4*HalfLife), time.Hour, 100, units.GiB))
	if cpu := u.CPUFor(0.5); cpu > 110 || u.Watched.Duration() != 11*time.Hour {
		t.Errorf("after four half-lives the median is %s, of %s", cpu, u.Watched.Duration())
	}
}

func TestAKillIsForgottenAfterAWeek(t *testing.T) {
	after := func(days time.Duration) units.Bytes {
		return Kill(start, units.GiB).Plus(Sample(start.Add(days*24*time.Hour), time.Second, 0, 0)).KilledWith
	}
	if after(6) != units.GiB || after(8) != 0 {
		t.Errorf("%s after 6 days, %s after 8", after(6), after(8))
	}
}

func TestAnEditedHistogramDoesNoHarm(t *testing.T) {
	u := Use{CPU: Histogram{First: -1, Weights: []int64{5, -5}}, Memory: Histogram{First: 1 << 30, Weights: []int64{1}}}
	u = u.Plus(u)
	if u.CPUFor(1) != 0 || u.MemoryFor(1) != 0 {
		t.Errorf("%+v", u)
	}
}
