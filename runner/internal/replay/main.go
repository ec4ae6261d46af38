// Command replay runs synthetic traces through the scaling policy and through a model of NeonVM's, in simulated time,
// and prints how well each follows them.
package main

import (
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"text/tabwriter"
	"time"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/simulate"
)

func main() {
	seed := flag.Uint64("seed", 1, "chooses the traces")
	flag.Parse()
	if err := report(os.Stdout, traces(*seed)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

const (
	// grantTime is how long a cluster takes to reserve more than the headroom.
	grantTime = time.Second
	// The aim is to be short of resources for this fraction of the baseline's time, at no more resource-seconds.
	aim = 0.2
)

// scaler takes one tick of a load, and returns the VM's size and its reserved capacity.
type scaler func(simulate.Load) (has, reserved runnerapi.Size)

// bellows is the default policy for a VM like the baseline's, enabled by NeonVM's label or by the spec.
func bellows(labelled bool) scaler {
	vm := &v1.VirtualMachine{}
	g := &vm.Spec.Guest
	g.CPUs = v1.CPUs{Min: v1.CPU(unitCPU), Max: v1.CPU(maxUnits * unitCPU)}
	g.MemorySlots = v1.MemorySlots{Min: 1, Max: maxUnits}
	vm.Default()
	if labelled {
		vm.Labels = map[string]string{v1.LabelAutoscaling: "true"}
	} else {
		vm.Spec.Autoscaling = &v1.Autoscaling{}
	}
	sim := simulate.New(*vm.AutoscalingSettings())
	sim.Capacity, sim.GrantTime = &runnerapi.Size{CPU: sim.Settings.CPU.Max, Memory: sim.Settings.Memory.Max}, grantTime
	return func(l simulate.Load) (has, reserved runnerapi.Size) {
		sim.Step(l)
		return sim.Has, sim.Reserved
	}
}

// score is sums over a trace, in seconds, core-seconds and GiB-seconds.
type score struct {
	short, cpu, memory, reservedMemory float64
	resizes                            int
}

// cost weighs a quarter of a core like 1 GiB, as the baseline's unit does.
func (s score) cost() float64 { return s.cpu*float64(units.CPU/unitCPU) + s.memory }

func replay(t trace, step scaler) (s score) {
	var was runnerapi.Size
	tick := simulate.Tick.Seconds()
	for now := time.Duration(0); now < t.length(); now += simulate.Tick {
		l := t.at(now)
		has, reserved := step(l)
		cores := float64(has.CPU) / float64(units.CPU)
		if l.CPU > cores || l.Memory+simulate.Overhead > has.Memory {
			s.short += tick
		}
		s.cpu += cores * tick
		s.memory += float64(has.Memory) / float64(units.GiB) * tick
		s.reservedMemory += float64(reserved.Memory) / float64(units.GiB) * tick
		if has != was {
			was, s.resizes = has, s.resizes+1
		}
	}
	return s
}

func report(out io.Writer, traces []trace) error {
	fmt.Fprintln(out,
		"Simulated: made-up traces, a model of a guest, and a model of NeonVM's autoscaler. Ratios are to that model.")
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TRACE\tPOLICY\tSECONDS SHORT\tCORE-HOURS\tGIB-HOURS\tBOTH\tGIB-HOURS RESERVED\tRESIZES\tAIM")
	for _, t := range traces {
		base := replay(t, (&baseline{has: 1, goal: 1}).step)
		row := func(name string, s score, verdict string) {
			hours := func(own, theirs float64) string { return fmt.Sprintf("%.1f (%.2fx)", own/3600, own/theirs) }
			fmt.Fprintf(table, "%s\t%s\t%.0f (%.2fx)\t%s\t%s\t%.2fx\t%s\t%d\t%s\n", t.name, name, s.short, s.short/base.short,
				hours(s.cpu, base.cpu), hours(s.memory, base.memory), s.cost()/base.cost(),
				hours(s.reservedMemory, base.memory), s.resizes, verdict)
		}
		row("baseline (a model)", base, "")
		for i, name := range []string{"spec.autoscaling", "NeonVM's label"} {
			s := replay(t, bellows(i == 1))
			row(name, s, judge(s, base))
		}
	}
	return table.Flush()
}

func judge(s, base score) string {
	switch short, more := s.short > aim*base.short, s.cost() > base.cost(); {
	case short && more:
		return "missed both"
	case short:
		return "missed: seconds short"
	case more:
		return "missed: resources"
	default:
		return "met"
	}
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
