package main

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/simulate"
)

// baseline is a model of NeonVM's autoscaler, from what is published of it. It was not run.
//
// CPU follows the one-minute load average, which is read every 5 s with the memory in use.
// Between readings memory is sampled every 100 ms, averaged over 500 ms, and raised by one
// unit at most once a second. CPU and memory move together. In its favour, its writes to the
// API server take no time, and a guest that is short of CPU shows a whole number of tasks.
type baseline struct {
	now, raisedAt, goalAt time.Duration
	loadAverage           float64
	samples               [5]units.Bytes
	has, goal             int
}

const (
	unitCPU, unitMemory = units.CPU / 4, units.GiB
	maxUnits            = 16
)

func (b *baseline) size() runnerapi.Size {
	return runnerapi.Size{CPU: units.MilliCPU(b.has) * unitCPU, Memory: units.Bytes(b.has) * unitMemory}
}

func (b *baseline) step(l simulate.Load) (has, reserved runnerapi.Size) {
	b.now += simulate.Tick
	goal, size := b.goal, b.size()
	used := min(l.Memory+simulate.Overhead, size.Memory)
	unitsFor := func(memory units.Bytes) int { return int(math.Ceil(float64(memory) / 0.75 / float64(unitMemory))) }

	if b.now%(100*time.Millisecond) == 0 {
		copy(b.samples[:], append(b.samples[1:], used))
		var sum units.Bytes
		for _, sample := range b.samples {
			sum += sample
		}
		if unitsFor(sum/units.Bytes(len(b.samples))) > b.has && b.now >= b.raisedAt+time.Second {
			goal, b.raisedAt = max(goal, b.has+1), b.now
		}
	}
	if b.now%(5*time.Second) == 0 {
		tasks := l.CPU
		if tasks > float64(size.CPU)/float64(units.CPU) {
			tasks = math.Ceil(tasks)
		}
		b.loadAverage = tasks + (b.loadAverage-tasks)*math.Exp(-5.0/60)
		wanted := max(int(math.Ceil(b.loadAverage/0.9*float64(units.CPU/unitCPU))), unitsFor(used))
		if wanted > goal || b.now >= b.raisedAt+5*time.Second {
			goal = wanted
		}
	}
	goal = min(max(goal, 1), maxUnits)
	if goal != b.goal {
		b.goal, b.goalAt = goal, b.now
	}
	if b.now >= b.goalAt+simulate.ResizeTime {
		b.has = b.goal
	}
	return b.size(), b.size()
}

// trace is a synthetic load, one value a second, with linear interpolation between them.
type trace struct {
	name  string
	loads []simulate.Load
}

func (t trace) at(now time.Duration) simulate.Load {
	i, part := int(now/time.Second), float64(now%time.Second)/float64(time.Second)
	from, to := t.loads[i], t.loads[min(i+1, len(t.loads)-1)]
	return simulate.Load{
		CPU: from.CPU + (to.CPU-from.CPU)*part, Memory: from.Memory + units.Bytes(float64(to.Memory-from.Memory)*part),
	}
}

func (t trace) length() time.Duration { return time.Duration(len(t.loads)) * time.Second }

func traces(seed uint64) []trace {
	random := rand.New(rand.NewPCG(seed, 0))
	return []trace{bursty(random), daily(random), noisy(random)}
}

func gibibytes(n float64) units.Bytes { return units.Bytes(n * float64(units.GiB)) }

// bursty idles for 1 to 10 minutes between bursts of 20 s to 3 minutes, which take 0.5 to
// 3.5 cores at once, and up to 6 GiB at up to 1 GiB a second.
func bursty(random *rand.Rand) trace {
	t, idle := trace{name: "bursty"}, simulate.Load{CPU: 0.02, Memory: 200 * units.MiB}
	for t.length() < 6*time.Hour {
		for range 60 + random.IntN(540) {
			t.loads = append(t.loads, idle)
		}
		cpu, memory, rate := 0.5+3*random.Float64(), gibibytes(6*random.Float64()), gibibytes(0.1+0.9*random.Float64())
		for second := range units.Bytes(20 + random.IntN(160)) {
			t.loads = append(t.loads, simulate.Load{CPU: cpu, Memory: idle.Memory + min(rate*second, memory)})
		}
	}
	return t
}

// daily rises from 0.1 to 3 cores and from 0.5 to 5 GiB, and falls again, in 24 hours, with 10% of noise on the CPU.
func daily(random *rand.Rand) trace {
	t, noise := trace{name: "daily"}, wander(random)
	for t.length() < 24*time.Hour {
		level := (1 - math.Cos(2*math.Pi*t.length().Hours()/24)) / 2
		t.loads = append(t.loads,
			simulate.Load{CPU: (0.1 + 2.9*level) * max(1+0.1*noise(), 0), Memory: gibibytes(0.5 + 4.5*level)})
	}
	return t
}

// noisy holds 1.5 cores with 25% of noise, and 2 GiB with 5%.
func noisy(random *rand.Rand) trace {
	t, cpu, memory := trace{name: "noisy"}, wander(random), wander(random)
	for t.length() < 6*time.Hour {
		t.loads = append(t.loads, simulate.Load{CPU: 1.5 * max(1+0.25*cpu(), 0), Memory: gibibytes(2 * (1 + 0.05*memory()))})
	}
	return t
}

// wander returns noise with a standard deviation of one and a correlation time of about five seconds.
func wander(random *rand.Rand) func() float64 {
	const memory = 0.8
	var x float64
	return func() float64 {
		x = memory*x + math.Sqrt(1-memory*memory)*random.NormFloat64()
		return x
	}
}
