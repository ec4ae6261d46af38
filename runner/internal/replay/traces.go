package main

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/simulate"
)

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
