package hotplug

import (
	"slices"
	"testing"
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
