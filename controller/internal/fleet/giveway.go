package fleet

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// shrinkPatience is how long a squeeze is counted on to free its room.
	shrinkPatience = 10 * time.Second
	// cpuStep is the unit in which a VM that does not scale itself is squeezed.
	cpuStep = units.CPU / 4
)

// yielder is a best-effort VM on a node where a higher class needs room.
type yielder struct {
	guest
	// uses is the memory that its guest really uses, or zero if that is not known.
	uses units.Bytes
}

// concession is what best-effort VMs do to free some room.
type concession struct {
	squeeze map[*v1.VirtualMachine]size
	move    []guest
}

// room returns the size that a VM has room for, the least that it may be squeezed to, and the
// steps in between. It keeps the memory that it uses and a quarter more: if that is needed, it is moved.
func (y yielder) room() (has, floor, step size) {
	g := &y.Spec.Guest
	floor, step = size{
		CPU: g.CPUs.Min.Milli(), Memory: g.Memory(g.MemorySlots.Min),
	}, size{CPU: cpuStep, Memory: g.Memory(1)}
	if r := y.Status.Resources; r != nil {
		has = size{CPU: r.CPU.Requested.Milli(), Memory: units.Bytes(r.Memory.Plugged.Value())}
	}
	if s, a := y.AutoscalingSettings(), y.Status.Autoscaling; s != nil && a != nil {
		has = translate.RunnerSize(a.Granted)
		floor, step = size{CPU: s.CPU.Min, Memory: s.Memory.Min}, size{CPU: s.CPU.Step, Memory: s.Memory.Step}
	}
	floor.Memory = max(floor.Memory, (y.uses + y.uses/4).RoundUp(step.Memory))
	return has, floor.Min(has), step
}

// giveWay frees what is lacking: by squeezing, the least important VM first, and then by moving.
// It counts on what is already being freed.
func giveWay(lacking size, yielders []yielder, now time.Time) (c concession) {
	var staying []yielder
	for _, y := range yielders {
		if slices.ContainsFunc(y.history.Open(), func(m *v1.VirtualMachineMigration) bool {
			return m.Status.Queue.Reason != v1.ReasonBackOff
		}) {
			lacking = lacking.Sub(y.reserved)
			continue
		}
		if s := y.Squeezed(); s != nil && now.Sub(s.Time.Time) < shrinkPatience {
			after := pod.Resources(y.VirtualMachine, corev1.ResourceRequirements{}, translate.RunnerSize(s.Size), false)
			lacking = lacking.Sub(sizeOf(pod.Allocated(y.pod)).Sub(sizeOf(after.Requests)))
		}
		staying = append(staying, y)
	}
	slices.SortFunc(staying, func(a, b yielder) int {
		return cmp.Or(importance(a.guest, b.guest), cmp.Compare(a.Name, b.Name))
	})

	c.squeeze = map[*v1.VirtualMachine]size{}
	var movable []guest
	for _, y := range staying {
		has, floor, step := y.room()
		if s := y.Squeezed(); s != nil {
			has = has.Min(translate.RunnerSize(s.Size))
		}
		to := has
		if lacking.CPU > 0 {
			to.CPU = max(has.Sub(lacking).CPU/step.CPU*step.CPU, floor.CPU)
		}
		if lacking.Memory > 0 {
			to.Memory = max(has.Sub(lacking).Memory.RoundDown(step.Memory), floor.Memory)
		}
		to = to.Min(has)
		if to != has {
			c.squeeze[y.VirtualMachine], lacking = to, lacking.Sub(has.Sub(to))
		}
		if y.movable() && y.MayMoveUnasked() {
			movable = append(movable, y.guest)
		}
	}
	// A move waits until the squeezes have freed what they can.
	if len(c.squeeze) == 0 {
		c.move = cheapest(movable, lacking, func(g guest) size { return g.reserved })
	}
	return c
}
