package policy_test

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/policy"
	"github.com/bellows-vm/bellows/runner/internal/simulate"
)

const (
	mi, gi = units.MiB, units.GiB
	second = time.Second
)

var idle = simulate.Load{Memory: 20 * mi}

// timeline is a VM from 0.25 to 4 CPUs and 512Mi to 8Gi, that has idled since its boost.
type timeline struct {
	*simulate.VM
	t *testing.T
}

func settings() scaling.Settings {
	return scaling.Settings{
		CPU:      scaling.Resource[units.MilliCPU]{Min: 250, Max: 4000, Step: 250, Target: 90, ShrinkAfter: 15_000},
		Memory:   scaling.Resource[units.Bytes]{Min: 512 * mi, Max: 8 * gi, Step: 128 * mi, Target: 75, ShrinkAfter: 30_000},
		Headroom: 128 * mi, CacheTarget: 90, Boost: scaling.Boost{CPU: 2000, Duration: 10_000},
	}
}

func begin(t *testing.T) timeline {
	v := timeline{simulate.New(settings()), t}
	v.Run(time.Minute, idle)
	v.Decisions = nil
	return v
}

func (v timeline) has(cpu units.MilliCPU, memory units.Bytes) {
	v.t.Helper()
	if v.Has.CPU != cpu || v.Has.Memory != memory {
		v.t.Fatalf("at %s the VM has %s CPUs and %s, want %s and %s; decisions: %+v",
			v.Now, v.Has.CPU, v.Has.Memory, cpu, memory, v.Decisions)
	}
}

// decided checks the reasons since the last call, with repeats left out.
func (v timeline) decided(want ...string) {
	v.t.Helper()
	var got []string
	for _, d := range v.Decisions {
		got = append(got, d.Reason)
	}
	if !slices.Equal(slices.Compact(got), want) {
		v.t.Fatalf("at %s the reasons are not %q: %+v", v.Now, want, v.Decisions)
	}
	v.Decisions = nil
}

func (v timeline) says(of func(runnerapi.Explanation) string, want string) {
	v.t.Helper()
	if got := of(v.State.Explain(v.Settings)); !strings.Contains(got, want) {
		v.t.Fatalf("at %s the explanation is %q, want %q in it", v.Now, got, want)
	}
}

func memoryNotSmaller(e runnerapi.Explanation) string { return e.Memory.NotSmaller }
func memoryNotLarger(e runnerapi.Explanation) string  { return e.Memory.NotLarger }

// shrunk leaves a VM that has just gone from 3Gi to its minimum.
func shrunk(t *testing.T) timeline {
	v := begin(t)
	v.Settings.Memory.Max = 3 * gi
	v.Run(5*second, simulate.Load{Memory: 2 * gi})
	v.has(250, 3*gi)
	v.Run(31*second, idle)
	v.has(250, 512*mi)
	v.Decisions = nil
	return v
}

func TestFastAllocationIsOutrun(t *testing.T) {
	v := begin(t)
	for used := idle.Memory; used < 5*gi; used += 50 * mi {
		v.Step(simulate.Load{Memory: used})
		if used+simulate.Overhead > v.Has.Memory {
			t.Fatalf("at 1000Mi a second, %s was in use when the VM had %s", used, v.Has.Memory)
		}
	}
	if first := v.Decisions[0]; first.Reason != "MemoryRising" {
		t.Errorf("the first decision is %+v", first)
	}
}

func TestSlowAllocationGrowsAtTheTargetAndShrinksAfterTheWindow(t *testing.T) {
	v := begin(t)
	for used := idle.Memory; used <= 300*mi; used += mi {
		v.Step(simulate.Load{Memory: used})
	}
	v.has(250, 512*mi)
	v.Run(second, simulate.Load{Memory: 310 * mi})
	v.has(250, 640*mi)
	v.decided("MemoryUse")
	v.Run(time.Hour, simulate.Load{Memory: 290 * mi})
	v.says(memoryNotSmaller, "too little margin")
	v.Run(29*second, idle)
	v.has(250, 640*mi)
	v.says(memoryNotSmaller, "512Mi is enough now, and must stay so for another 1s")
	if want := v.Now + second + simulate.Tick; v.Next != want {
		t.Errorf("the policy asks to be run at %s, want %s", v.Next, want)
	}
	v.Run(2*second, idle)
	v.has(250, 512*mi)
	v.decided("LowDemand")
}

func TestCPUFollowsUseAndPressureButNoSpike(t *testing.T) {
	v := begin(t)
	v.Run(400*time.Millisecond, simulate.Load{CPU: 4})
	v.Run(10*second, simulate.Load{CPU: 0.03})
	v.decided()
	v.Run(1200*time.Millisecond, simulate.Load{CPU: 3})
	v.has(2250, 512*mi)
	v.decided("CPUUse", "CPUPressure")
	v.Run(2*second, simulate.Load{CPU: 3})
	v.has(3500, 512*mi)
	v.Run(40*second, idle)
	v.has(250, 512*mi)
}

func TestNoisySteadyLoadIsLeftAlone(t *testing.T) {
	v, random := begin(t), rand.New(rand.NewPCG(1, 2))
	noisy := func(d time.Duration) {
		for range d / second {
			v.Run(second, simulate.Load{CPU: 1.2 + 0.6*random.Float64(), Memory: gi + units.Bytes(random.IntN(100))*mi})
		}
	}
	noisy(10 * time.Minute)
	v.Decisions = nil
	noisy(2 * time.Hour)
	v.decided()
}

func TestWorkingSet(t *testing.T) {
	v := begin(t)
	reading := simulate.Load{CPU: 0.1, Memory: idle.Memory, WorkingSet: 1536 * mi}
	v.Run(30*second, reading)
	v.decided("WorkingSet")
	fits := v.Has.Memory
	if fits < 1636*mi || fits > 2*gi {
		t.Fatalf("the VM has %s", fits)
	}
	// Each probe that fails is followed by a longer wait.
	v.Run(4*time.Hour, reading)
	undone := slices.DeleteFunc(v.Decisions, func(d simulate.Decision) bool { return d.Reason != "ShrinkUndone" })
	if n := len(undone); n == 0 || n > 12 || v.Has.Memory < 1636*mi {
		t.Fatalf("the VM has %s, after these were undone: %+v", v.Has.Memory, undone)
	}
	v.Run(time.Hour+time.Minute, idle)
	v.has(250, 512*mi)
}

func TestRefaultsIntoFreeMemoryAndPlainEvictionAreNoDemand(t *testing.T) {
	v := begin(t)
	for _, counter := range []*units.Bytes{&v.Activity.Evicted, &v.Activity.Refaulted} {
		for range 100 {
			*counter += 50 * mi
			v.Run(guestapi.BusyInterval, simulate.Load{CPU: 0.1})
		}
		v.Run(second, simulate.Load{CPU: 0.1})
	}
	v.decided()
}

func TestShrinkIsUndone(t *testing.T) {
	for name, harm := range map[string]func(timeline){
		"ran out of memory": func(v timeline) { v.Activity.OOMKills++ },
		"was restarted":     func(v timeline) { v.Restarts++ },
		"stalled on memory": func(v timeline) {
			for range 8 {
				v.Activity.MemoryStalled += 150_000
				v.Run(guestapi.BusyInterval, idle)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := shrunk(t)
			for _, coolDown := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute} {
				harm(v)
				v.Run(second, idle)
				v.has(250, 3*gi)
				if d := v.Decisions[0]; !strings.Contains(d.Message, name) || !strings.HasSuffix(d.Message, coolDown.String()) {
					t.Fatalf("the decision is %+v, want a cool-down of %s", d, coolDown)
				}
				v.Run(coolDown-5*second, idle)
				v.says(memoryNotSmaller, "a shrink had to be undone")
				v.decided("ShrinkUndone")
				v.Run(6*second, idle)
				v.has(250, 512*mi)
				v.decided("LowDemand")
			}
		})
	}
}

func TestLateKillIsNotBlamedOnTheShrink(t *testing.T) {
	v := shrunk(t)
	v.Run(time.Minute, idle)
	v.Activity.OOMKills++
	v.Run(second, idle)
	v.has(250, gi)
	v.decided("OOMKill")
}

func TestLoweredBoundsAndARefusal(t *testing.T) {
	v, full := begin(t), simulate.Load{Memory: 2 * gi}
	v.Run(10*second, full)
	v.Decisions, v.Settings.Memory.Max = nil, gi
	v.Run(80*second, full)
	v.has(250, 2176*mi)
	v.says(memoryNotSmaller, "could not shrink to 1Gi")
	var gaps []time.Duration
	for i, d := range v.Decisions[1:] {
		gaps = append(gaps, (d.At - v.Decisions[i].At).Truncate(second))
	}
	if want := []time.Duration{5 * second, 10 * second, 20 * second, 40 * second}; !slices.Equal(gaps, want) {
		t.Errorf("the waits between attempts are %v, want %v", gaps, want)
	}
	v.decided("Bounds", "Retry")
	v.Run(80*second, idle)
	v.has(250, 512*mi)
}

func TestGrowthThatFailsIsTriedAgain(t *testing.T) {
	v := begin(t)
	v.Stuck = true
	v.Run(10*second, simulate.Load{Memory: 400 * mi})
	v.says(memoryNotLarger, "failed, and is tried again")
	if n := len(v.Decisions); n < 3 || n > 8 {
		t.Errorf("there were %d attempts: %+v", n, v.Decisions)
	}
	v.Stuck = false
	v.Run(10*second, simulate.Load{Memory: 400 * mi})
	if v.Has.Memory < 640*mi {
		t.Errorf("the VM has %s", v.Has.Memory)
	}
}

func TestBoostExpiresEvenInSilenceAndSilenceHoldsTheSize(t *testing.T) {
	v := timeline{simulate.New(settings()), t}
	v.Silent = true
	v.Run(9*second, idle)
	v.has(2000, 512*mi)
	v.Run(2*second, idle)
	v.has(250, 512*mi)
	v.decided("StartupBoost", "BoostExpired")

	v.Silent = false
	v.Run(10*second, simulate.Load{CPU: 1, Memory: gi})
	v.Run(second, idle)
	held := v.Has
	v.Silent = true
	v.Run(time.Hour, idle)
	if v.Has.Memory != held.Memory {
		t.Errorf("in silence the VM went from %s to %s", held.Memory, v.Has.Memory)
	}
	v.says(memoryNotSmaller, "has not reported its load")
	// The window starts anew.
	v.Silent = false
	v.Run(29*second, idle)
	v.has(250, held.Memory)
}

func TestUnitsMoveTogether(t *testing.T) {
	v := begin(t)
	v.Settings.Together, v.Settings.Memory.Step, v.Settings.CPU.ShrinkAfter = true, gi, 30_000
	v.Run(time.Minute, idle)
	v.has(250, 512*mi)
	v.Run(10*second, simulate.Load{CPU: 0.8})
	v.has(1000, 4*gi)
	v.Run(10*time.Minute, simulate.Load{Memory: gi})
	v.has(500, 2*gi)
}

func TestGrant(t *testing.T) {
	v := begin(t)
	v.Capacity, v.GrantTime = &runnerapi.Size{CPU: 250, Memory: gi}, 5*second
	v.Run(6*second, idle)
	// The headroom is used at once, and the rest waits.
	v.Run(500*time.Millisecond, simulate.Load{Memory: 2 * gi})
	v.has(250, 640*mi)
	v.Run(20*second, simulate.Load{Memory: 2 * gi})
	v.has(250, gi)
	v.says(memoryNotLarger, "waiting for capacity")
	if s := v.State.Scaling(); !s.Urgent || s.Needed.Memory <= gi || s.Granted.Memory != gi {
		t.Errorf("the driver is told %+v", s)
	}

	old := runnerapi.Grant{Size: runnerapi.Size{CPU: 250, Memory: gi}, Round: v.State.Scaling().Round}
	v.Run(time.Minute, idle)
	signals := guestapi.Signals{Memory: guestapi.MemoryUse{At: units.ToMicros(v.Now), Anonymous: 2 * gi}}
	s, _ := policy.Step(v.State,
		policy.Input{Now: v.Now, Settings: v.Settings, BootMemory: 512 * mi, Grant: &old, Signals: &signals})
	if got := s.Target().Memory; got != 640*mi {
		t.Errorf("a grant from before a release lets the VM have %s", got)
	}
}

func TestAWorkloadThatWaitsGetsMemoryWhateverTheTarget(t *testing.T) {
	v := begin(t)
	v.Settings.Memory.Target = 95
	for used := idle.Memory; used <= 350*mi; used += mi {
		v.Step(simulate.Load{Memory: used})
	}
	v.has(250, 512*mi)
	v.Distort = func(s *guestapi.Signals) { s.Memory.Waiting = s.Memory.HotplugMemory == 0 }
	v.Run(10*second, simulate.Load{Memory: 350 * mi})
	v.has(250, 640*mi)
	v.decided("AllocationWaiting")
}

func TestThrashingIsEndedOnlyAtTheMaximumWithNothingLeft(t *testing.T) {
	for _, c := range []struct {
		most, used units.Bytes
		kills      int
	}{{512 * mi, 430 * mi, 1}, {512 * mi, 300 * mi, 0}, {8 * gi, 430 * mi, 0}} {
		v := begin(t)
		v.Settings.Memory.Max = c.most
		for range 14 {
			v.Activity.MemoryStalled += 200_000
			v.Run(guestapi.BusyInterval, simulate.Load{Memory: c.used})
		}
		if v.Kills != c.kills {
			t.Errorf("with %s of at most %s in use there were %d kills, want %d", c.used, c.most, v.Kills, c.kills)
		}
	}
}

func TestStateSurvivesAMigration(t *testing.T) {
	stayed, moved := shrunk(t), shrunk(t)
	for i := range 2000 {
		for _, v := range []timeline{stayed, moved} {
			if i == 10 {
				v.Activity.OOMKills++
			}
			v.Step(simulate.Load{CPU: float64(i % 400 / 100), Memory: units.Bytes(i%700) * mi})
		}
		data, err := json.Marshal(moved.State)
		moved.State = (policy.State{})
		if err == nil {
			err = json.Unmarshal(data, &moved.State)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(stayed.Decisions, moved.Decisions); diff != "" || len(moved.Decisions) < 3 {
		t.Errorf("%d decisions (-stayed +moved):\n%s", len(moved.Decisions), diff)
	}
}

func TestMemoryThatMovesBetweenSamplesOfActivityIsNoStall(t *testing.T) {
	v := shrunk(t)
	for i := range units.Bytes(200) {
		v.Step(simulate.Load{Memory: idle.Memory + i%2*mi})
	}
	v.decided()
}

func TestCrashLoopIsNotBlamedOnShrinks(t *testing.T) {
	v := shrunk(t)
	for range 10 {
		v.Restarts++
		v.Run(20*second, idle)
	}
	v.has(250, 512*mi)
	v.decided("ShrinkUndone", "LowDemand")
}

func TestAllocationsWaitUntilMemoryIsRefused(t *testing.T) {
	for refusal, wait := range map[runnerapi.Refusal]time.Duration{
		"": time.Hour, runnerapi.RefusedTemporarily: 59 * second, runnerapi.RefusedPermanently: second,
	} {
		v := begin(t)
		v.Capacity, v.Reserved, v.Refusal = new(v.Has), v.Has, refusal
		v.State = policy.New(v.Has, 0, false)
		thrash := func(d time.Duration, ceiling units.Bytes, kills bool) {
			t.Helper()
			for range d / guestapi.BusyInterval {
				v.Activity.MemoryStalled += 200_000
				v.Run(guestapi.BusyInterval, simulate.Load{Memory: 430 * mi})
			}
			if got := v.State.Ceiling(&v.Settings); got != ceiling || v.Kills > 0 != kills {
				t.Errorf("with the refusal %q, at %s the ceiling is %s and there were %d kills", refusal, v.Now, got, v.Kills)
			}
		}
		thrash(wait, 8*gi, false)
		if refusal == "" {
			continue
		}
		thrash(3*second, 512*mi, true)
		v.Run(second, idle)
		if got := v.State.Ceiling(&v.Settings); got != 8*gi {
			t.Errorf("once the need has gone, the ceiling is %s", got)
		}
	}
}

func TestAllocationsDoNotWaitForAGuestThatTakesNoMemory(t *testing.T) {
	v := begin(t)
	v.Stuck = true
	v.Run(time.Minute, simulate.Load{Memory: gi})
	if got := v.State.Ceiling(&v.Settings); got != 512*mi {
		t.Errorf("the ceiling is %s", got)
	}
}
