package probe

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/bellows-vm/bellows/proto/units"
)

func TestStopwatch(t *testing.T) {
	const ms = time.Millisecond
	// Each line is the MiB that are plugged and available. They are 10 ms apart, and each
	// follows an allocation that took 1 ms.
	type timeline [][2]units.Bytes
	for name, test := range map[string]struct {
		readings timeline
		want     Result
	}{
		"at the threshold is not over it": {timeline{{0, 128}, {0, 127}, {0, 126}, {64, 190}},
			Result{Took: []time.Duration{21 * ms}}},
		"part of a slot is not enough": {timeline{{0, 127}, {32, 159}, {64, 191}}, Result{Took: []time.Duration{21 * ms}}},
		"a dip is not a crossing": {timeline{{0, 100}, {0, 130}, {0, 127}, {64, 191}},
			Result{Took: []time.Duration{11 * ms}}},
		"growth before the crossing": {timeline{{0, 130}, {64, 194}}, Result{Early: 1}},
		"two slots are one growth": {timeline{{0, 127}, {96, 223}, {112, 239}, {128, 255}},
			Result{Took: []time.Duration{11 * ms}}},
		"the threshold follows the size": {
			timeline{{0, 127}, {64, 191}, {64, 143}, {64, 142}, {64, 141},
				{128, 205}}, Result{Took: []time.Duration{11 * ms, 21 * ms}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := stopwatch{Request: Request{Boot: 512 * units.MiB, Slot: 64 * units.MiB, Target: 75}}
			for i, r := range test.readings {
				now := time.Unix(1, 0).Add(time.Duration(i) * 10 * ms)
				s.observe(reading{plugged: r[0] * units.MiB, available: r[1] * units.MiB}, now.Add(-ms), now)
			}
			if diff := cmp.Diff(test.want, s.Result); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestField(t *testing.T) {
	text := []byte("MemTotal:         491520 kB\nMemFree:          1024 kB\nMemAvailable:     20")
	if got, err := field(text, "MemTotal:"); got != 480*units.MiB || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
	for _, name := range []string{"MemAvailable:", "Cached:"} {
		if _, err := field(text, name); err == nil {
			t.Errorf("%s is cut off or missing, but was read", name)
		}
	}
}
