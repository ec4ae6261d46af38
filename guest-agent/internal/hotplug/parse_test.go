package hotplug

import (
	"slices"
	"testing"

	"github.com/bellows-vm/bellows/proto/units"
)

func TestParseCPUList(t *testing.T) {
	for _, c := range []struct {
		list  string
		want  cpuSet
		count int
	}{
		{"0\n", cpuSet{true}, 1},
		{"0-2\n", cpuSet{true, true, true}, 3},
		{"0,2-3,6\n", cpuSet{true, false, true, true, false, false, true}, 4},
		{"\n", nil, 0},
		{"0-\n", nil, 0},
	} {
		got, err := parseCPUList(c.list)
		if !slices.Equal(got, c.want) || got.count() != c.count || (err != nil) != (c.want == nil) {
			t.Errorf("%q: got %v, %v", c.list, got, err)
		}
	}
}

func TestSpare(t *testing.T) {
	for _, c := range []struct {
		available        string
		hotplugged, want units.Bytes
	}{
		{"524288", 0, 464 * units.MiB},
		{"524288", units.GiB, 480 * units.MiB},
		{"1024", units.GiB, 0},
	} {
		meminfo := "MemTotal:  2097152 kB\nMemFree:   4 kB\nMemAvailable:   " + c.available + " kB\nBuffers:   8 kB\n"
		if got, err := spare(meminfo, c.hotplugged); err != nil || got != c.want {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
	if got, err := spare("MemTotal: 2097152 kB\n", 0); err == nil {
		t.Errorf("without MemAvailable: got %s", got)
	}
}
