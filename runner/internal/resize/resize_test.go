package resize

import (
	"math"
	"slices"
	"testing"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func size(cpu units.MilliCPU, mib units.Bytes) runnerapi.Size {
	return runnerapi.Size{CPU: cpu, Memory: mib * units.MiB}
}

func TestClamp(t *testing.T) {
	m := runnerapi.Machine{Min: size(250, 512), Max: size(4000, 2048), MemoryStep: 512 * units.MiB}
	for asked, want := range map[runnerapi.Size]runnerapi.Size{
		size(1500, 1024): size(1500, 1024),
		size(1500, 1025): size(1500, 1536),
		size(0, -1):      size(250, 512),
		size(9000, 9000): size(4000, 2048),
	} {
		if got := Clamp(asked, m); got != want {
			t.Errorf("%v: got %v, want %v", asked, got, want)
		}
	}
}

func TestMemoryGoal(t *testing.T) {
	for _, c := range []struct {
		name                         string
		plugged, target, spare, want units.Bytes
	}{
		{"growing needs nothing spare", 0, 1024, 0, 1024},
		{"all can go", 1024, 0, 1024, 0},
		{"no further than the target", 1024, 512, 1024, 512},
		{"whole steps only", 1024, 0, 600, 512},
		{"less than a step is spare", 1024, 0, 255, 1024},
		{"a shrink never grows", 1000, 0, 0, 1000},
		{"from between steps", 1000, 0, 232, 768},
		{"a guest claims less than nothing", 1024, 0, math.MinInt64, 1024},
		{"a guest claims more than it has", 1024, 0, math.MaxInt64, 0},
	} {
		if got := memoryGoal(c.plugged, c.target, c.spare, 256); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestUsableCPU(t *testing.T) {
	for online, want := range map[int]units.MilliCPU{1: 1000, 2: 1500, 3: 3000} {
		if got := usableCPU(1500, online); got != want {
			t.Errorf("1.5 CPUs with %d online: got %s, want %s", online, got, want)
		}
	}
}

func TestPlan(t *testing.T) {
	has := runnerapi.Resources{Requested: size(2000, 1024), CPU: 2000, OnlineMemory: units.GiB}
	failed := has
	failed.Failure = &runnerapi.Problem{}
	cpuFirst, memoryFirst := []resource{cpu, memory}, []resource{memory, cpu}
	for name, c := range map[string]struct {
		has     runnerapi.Resources
		settled bool
		req     Request
		want    []resource
	}{
		"growth":                      {has, true, Request{Size: size(4000, 2048)}, cpuFirst},
		"less CPU":                    {has, true, Request{Size: size(1000, 512)}, memoryFirst},
		"less CPU after a failure":    {failed, true, Request{Size: size(1000, 512)}, cpuFirst},
		"autoscaled growth":           {has, true, Request{Size: size(4000, 2048), RunnerChosen: true}, memoryFirst},
		"an autoscaled shrink":        {has, true, Request{Size: size(1000, 512), RunnerChosen: true}, cpuFirst},
		"autoscaled CPU alone":        {has, true, Request{Size: size(1000, 1024), RunnerChosen: true}, []resource{cpu}},
		"the same after an interrupt": {has, false, Request{Size: size(1000, 1024), RunnerChosen: true}, cpuFirst},
	} {
		if got := plan(c.has, c.settled, c.req); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
