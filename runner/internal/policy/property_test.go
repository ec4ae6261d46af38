package policy_test

import (
	"encoding/json"
	"flag"
	"math"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/simulate"
)

// TestMain fixes the seed. Give -rapid.seed and -rapid.checks to search further.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func anyResource[T scaling.Amount](t *rapid.T, unit T, least int) scaling.Resource[T] {
	lo := rapid.IntRange(least, 16).Draw(t, "min")
	return scaling.Resource[T]{
		Min: T(lo) * unit, Max: T(rapid.IntRange(lo, 64).Draw(t, "max")) * unit,
		Step:        T(rapid.IntRange(1, 8).Draw(t, "step")) * unit,
		Target:      units.Percent(rapid.IntRange(10, 95).Draw(t, "target")),
		ShrinkAfter: units.Millis(rapid.IntRange(1000, 4000).Draw(t, "window")),
	}
}

func anySettings(t *rapid.T) scaling.Settings {
	return scaling.Settings{
		CPU: anyResource[units.MilliCPU](t, 125, 1), Memory: anyResource(t, 128*mi, 2),
		Together: rapid.Bool().Draw(t, "together"),
		Headroom: units.Bytes(rapid.IntRange(0, 4).Draw(t, "headroom")) * 128 * mi, CacheTarget: 90,
		Boost: scaling.Boost{CPU: 2000, Duration: units.Millis(rapid.IntRange(0, 5000).Draw(t, "boost"))},
	}
}

// anyVM boots with less memory than any bounds allow, as a VM cannot shrink below that.
func anyVM(t *rapid.T) *simulate.VM {
	first := settings()
	first.Memory.Min = 256 * mi
	v := simulate.New(first)
	v.Settings = anySettings(t)
	return v
}

func anyLoad(t *rapid.T) simulate.Load {
	return simulate.Load{
		CPU: rapid.Float64Range(0, 10).Draw(t, "cpu"), Memory: units.Bytes(rapid.IntRange(0, 10_000).Draw(t, "memory")) * mi,
	}
}

// lie replaces some figures with ones that no guest could have.
func lie(t *rapid.T) func(*guestapi.Signals) {
	values := rapid.SliceOfN(rapid.OneOf(rapid.Int64(), rapid.SampledFrom([]int64{math.MinInt64, -1, 0, math.MaxInt64})),
		1, 40).Draw(t, "lies")
	every, n := rapid.IntRange(1, 5).Draw(t, "every"), 0
	return func(s *guestapi.Signals) {
		m, a := &s.Memory, &s.Activity
		for _, figure := range []*int64{
			(*int64)(&m.At), (*int64)(&m.HotplugMemory), (*int64)(&m.Available), (*int64)(&m.Anonymous),
			(*int64)(&m.Cache), (*int64)(&m.Swapped),
			(*int64)(&a.At), (*int64)(&a.CPUUsed), (*int64)(&a.CPUThrottled), (*int64)(&a.CPUWaited), (*int64)(&a.MemoryStalled),
			(*int64)(&a.Refaulted), (*int64)(&a.Evicted), &a.OOMKills, (*int64)(&a.KernelTotal), (*int64)(&a.KernelAvailable),
		} {
			n++
			if n%every == 0 {
				*figure = values[n%len(values)]
			}
		}
	}
}

// live takes a VM through loads, faults, lies and new settings, and checks it at every tick.
func live(t *rapid.T, v *simulate.VM) {
	limited := rapid.Bool().Draw(t, "has a grant")
	for range rapid.IntRange(1, 12).Draw(t, "phases") {
		v.Silent, v.Stuck, v.Distort = false, false, nil
		switch rapid.IntRange(0, 8).Draw(t, "event") {
		case 0:
			v.Silent = true
		case 1:
			v.Stuck = true
		case 2, 3:
			v.Distort = lie(t)
		case 4:
			v.Settings = anySettings(t)
		case 5:
			v.Activity.OOMKills++
		case 6:
			v.Restarts++
		}
		if limited {
			v.Capacity = &runnerapi.Size{
				CPU:    units.MilliCPU(rapid.IntRange(0, 9000).Draw(t, "capacity")),
				Memory: units.Bytes(rapid.IntRange(0, 80).Draw(t, "capacity")) * 128 * mi,
			}
			v.GrantTime = time.Duration(rapid.IntRange(0, 40).Draw(t, "grant time")) * simulate.Tick
		}
		l := anyLoad(t)
		l.WorkingSet = units.Bytes(rapid.IntRange(0, 3).Draw(t, "working set")) * gi
		for range rapid.IntRange(1, 400).Draw(t, "ticks") {
			before := v.State.Target().Max(v.Has)
			v.Step(l)
			check(t, v, before)
		}
		// What a guest says must not keep the state from travelling, or make it large.
		if data, err := json.Marshal(v.State); err != nil || len(data) > 16<<10 {
			t.Fatalf("the state has %d bytes: %v", len(data), err)
		}
	}
}

func check(t *rapid.T, v *simulate.VM, before runnerapi.Size) {
	set, s, wanted, target := v.Settings, v.State.Scaling(), v.State.Wanted(), v.State.Target()
	least, most := runnerapi.Size{
		CPU: set.CPU.Min, Memory: set.Memory.Min,
	}, runnerapi.Size{CPU: set.CPU.Max, Memory: set.Memory.Max}
	switch {
	case !wanted.Covers(least) || !most.Covers(wanted) || !wanted.Covers(s.Needed) || !s.Needed.Covers(least):
		t.Fatalf("at %s it wants %+v and needs %+v, outside %+v to %+v", v.Now, wanted, s.Needed, least, most)
	case !most.Max(before).Covers(target) || !target.Covers(least.Min(v.Has)):
		t.Fatalf("at %s the target %+v leads away from the bounds %+v to %+v", v.Now, target, least, most)
	case v.Capacity != nil && (!v.Reserved.Covers(s.Granted) || !s.Granted.Covers(target.Max(v.Has))):
		t.Fatalf("at %s it has %+v and aims at %+v, counting on %+v where %+v is reserved",
			v.Now, v.Has, target, s.Granted, v.Reserved)
	case !s.Requested.Covers(s.Needed.Max(s.Granted)):
		t.Fatalf("at %s it tells its driver %+v", v.Now, s)
	case v.Next != 0 && v.Next <= v.Now:
		t.Fatalf("at %s it asks to be run at %s", v.Now, v.Next)
	}
}

func TestPolicyStaysInItsBoundsAndItsGrant(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { live(t, anyVM(t)) })
}

func TestPolicySettles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := anyVM(t)
		live(t, v)
		v.Silent, v.Stuck, v.Distort, v.Capacity = false, false, nil, nil
		l := anyLoad(t)
		l.Memory = min(l.Memory, v.Settings.Memory.Max-simulate.Overhead)

		// Its long waits are in its state: a cool-down, a retry, and a working set that it lets go bit by bit.
		const quiet = 90 * time.Second
		for start, last := v.Now, v.Now; v.Now < max(last, v.State.CPU.CoolUntil, v.State.Memory.CoolUntil,
			v.State.Memory.Retry.At, v.State.CPU.Retry.At)+quiet; {
			cache := v.State.Floors.Cache
			v.Decisions = nil
			v.Run(second, l)
			if len(v.Decisions) > 0 || v.State.Floors.Cache != cache && cache > v.Settings.Memory.Min {
				last = v.Now
			}
			if v.Now > start+2*time.Hour {
				t.Fatalf("under the steady load %+v it has not settled: %+v", l, v.State)
			}
		}
		set := v.Settings
		cpu := min(units.MilliCPU(l.CPU*1000), set.CPU.Max)
		if v.Has != v.State.Wanted() || v.Has.CPU < cpu || v.Has.Memory < l.Memory {
			t.Fatalf("under %+v it has settled at %+v, and wants %+v", l, v.Has, v.State.Wanted())
		}
		enough := max(units.Bytes(1.1*float64(l.Memory+simulate.Overhead)/set.Memory.Target.Fraction())+mi, set.Memory.Min).
			RoundUp(set.Memory.Step)
		if !set.Together && v.Has.Memory > enough {
			t.Fatalf("under %+v it keeps %s, and %s is enough", l, v.Has.Memory, enough)
		}
	})
}
