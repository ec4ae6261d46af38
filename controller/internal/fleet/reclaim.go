package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/bellows-vm/bellows/controller/internal/kube"
	"github.com/bellows-vm/bellows/controller/internal/pod"
	"github.com/bellows-vm/bellows/internal/runnerpod"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// squeezeHold is the least time that a squeeze lasts, so that a VM that grows in steps need not reclaim the same
// capacity again.
const squeezeHold = time.Minute

// reclaimer takes capacity from the best-effort VMs on a node for the others. Its key is the node's name.
type reclaimer struct{ *Fleet }

func (r reclaimer) register(m ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(m).Named("make-room").
		Watches(&v1.VirtualMachine{}, handler.EnqueueRequestsFromMapFunc(
			func(_ context.Context, o client.Object) []ctrl.Request {
				if vm := o.(*v1.VirtualMachine); needsCapacity(vm) || vm.Status.Squeeze != nil {
					return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: vm.Status.Node}}}
				}
				return nil
			})).Complete(r)
}

// needsCapacity reports whether a VM waits for capacity that best-effort VMs must give up.
func needsCapacity(vm *v1.VirtualMachine) bool {
	c := meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionResizePending)
	return c != nil && c.Reason == corev1.PodReasonDeferred && vm.Spec.ServiceClass != v1.BestEffort
}

func isDonor(vm *v1.VirtualMachine) bool {
	return vm.Spec.ServiceClass == v1.BestEffort && vm.Status.Phase.Live() && !vm.Status.Asleep()
}

// CanReclaim reports whether best-effort VMs on a VM's node could free capacity for it.
func (f *Fleet) CanReclaim(ctx context.Context, vm *v1.VirtualMachine) (bool, error) {
	if !needsCapacity(vm) {
		return false, nil
	}
	others, err := f.guests(ctx, vm.Status.Node, isDonor)
	return len(others) > 0, err
}

func (r reclaimer) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	guests, err := r.guests(ctx, request.Name, func(vm *v1.VirtualMachine) bool {
		return needsCapacity(vm) || isDonor(vm) || vm.Status.Squeeze != nil
	})
	if err != nil {
		return ctrl.Result{}, err
	}
	var needy []guest
	var donors []donor
	for _, g := range guests {
		if needsCapacity(g.VirtualMachine) {
			needy = append(needy, g)
		} else if isDonor(g.VirtualMachine) {
			y := donor{guest: g}
			if u := r.Observed(client.ObjectKeyFromObject(g), g.pod.UID).Usage; u != nil {
				y.uses = u.Recent.Memory
			}
			donors = append(donors, y)
		}
	}
	now, result := time.Now(), ctrl.Result{}
	for _, g := range guests {
		switch s := g.Status.Squeeze; {
		case s == nil:
		case g.Squeezed() == nil || len(needy) == 0 && now.Sub(s.Time.Time) >= squeezeHold:
			failure := r.editStatus(ctx, g.VirtualMachine, func(s *v1.VirtualMachineStatus) { s.Squeeze = nil })
			err = errors.Join(err, kube.IgnoreRace(failure))
		default:
			result.RequeueAfter = squeezeTimeout
		}
	}
	if len(needy) > 0 && len(donors) > 0 {
		result.RequeueAfter, err = squeezeTimeout, errors.Join(err, r.reclaim(ctx, request.Name, needy, donors, now))
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return result, nil
}

func (r reclaimer) reclaim(ctx context.Context, name string, needy []guest, donors []donor, now time.Time) error {
	lacking, err := r.lacking(ctx, name, needy)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	c, whose := planReclaim(lacking, donors, now), client.ObjectKeyFromObject(slices.MaxFunc(needy, importance)).String()
	for vm, to := range c.squeeze {
		squeeze := &v1.Squeeze{Size: translate.APISize(to), Node: name, For: whose, Time: metav1.NewTime(now)}
		failure := r.editStatus(ctx, vm, func(s *v1.VirtualMachineStatus) { s.Squeeze = squeeze })
		err = errors.Join(err, kube.IgnoreRace(failure))
		if failure == nil {
			kube.Normal(v1.EventSqueezed, "limited to CPU %s and memory %s, because VM %s needs the capacity",
				to.CPU, to.Memory, whose).Emit(r.Events, vm)
		}
	}
	for _, g := range c.migrate {
		_, m := g.history.Attempts(g.VirtualMachine, v1.CauseMakeRoom)
		err = errors.Join(err, r.migrate(ctx, g.VirtualMachine, m, "VM "+whose+" needs the capacity"))
	}
	return err
}

// lacking returns by how much the kubelet's allocations, plus the pending requests of needy, exceed the node.
func (r reclaimer) lacking(ctx context.Context, name string, needy []guest) (total size, err error) {
	n := &corev1.Node{}
	err = r.Client.Get(ctx, client.ObjectKey{Name: name}, n)
	if err != nil {
		return size{}, err
	}
	pods, err := r.pods(ctx, name)
	for i := range pods {
		p := &pods[i]
		_, runs := p.Labels[runnerpod.RunnerLabel]
		switch {
		case r.terminating(ctx, p):
		case runs && !slices.ContainsFunc(needy, func(g guest) bool { return g.pod.UID == p.UID }):
			total = total.Add(allocated(p))
		default:
			total = total.Add(sizeOf(requests(p)))
		}
	}
	return total.Sub(sizeOf(n.Status.Allocatable)), err
}

// allocated returns what the kubelet counts for a runner's pod. The scheduler counts a released size for a moment
// longer, and using its figure would free the same capacity twice.
func allocated(p *corev1.Pod) size {
	asked := sizeOf(resourcehelper.PodRequests(p, resourcehelper.PodResourcesOptions{}))
	return asked.Sub(sizeOf(pod.Runner(p).Resources.Requests)).Add(sizeOf(pod.Allocated(p)))
}

const (
	// squeezeTimeout is how long a squeeze is expected to take to free its capacity.
	squeezeTimeout = 10 * time.Second
	// cpuStep is the unit in which a fixed-size VM is squeezed.
	cpuStep = units.CPU / 4
)

// donor is a best-effort VM on a node where a higher class needs capacity.
type donor struct {
	guest
	// uses is the memory that its guest really uses, or zero if that is not known.
	uses units.Bytes
}

// reclaimPlan is how best-effort VMs free capacity.
type reclaimPlan struct {
	squeeze map[*v1.VirtualMachine]size
	migrate []guest
}

// sizes returns the size that a VM holds, the least that it may be squeezed to, and the step. It keeps the memory
// that it uses plus a quarter: if that is needed too, the VM is migrated.
func (y donor) sizes() (has, floor, step size) {
	g := &y.Spec.Guest
	floor = size{CPU: g.CPUs.Min.Milli(), Memory: g.Memory(g.MemorySlots.Min)}
	step = size{CPU: cpuStep, Memory: g.Memory(1)}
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

// planReclaim frees what is lacking: first by squeezing, starting with the least important VM, and then by
// migrating. It counts what is already being freed.
func planReclaim(lacking size, donors []donor, now time.Time) (c reclaimPlan) {
	var staying []donor
	for _, y := range donors {
		if slices.ContainsFunc(y.history.Open(), func(m *v1.VirtualMachineMigration) bool {
			return m.Status.Queue.Reason != v1.ReasonBackOff
		}) {
			lacking = lacking.Sub(y.reserved)
			continue
		}
		if s := y.Squeezed(); s != nil && now.Sub(s.Time.Time) < squeezeTimeout {
			after := pod.Resources(y.VirtualMachine, corev1.ResourceRequirements{}, translate.RunnerSize(s.Size), false)
			lacking = lacking.Sub(sizeOf(pod.Allocated(y.pod)).Sub(sizeOf(after.Requests)))
		}
		staying = append(staying, y)
	}
	slices.SortFunc(staying, func(a, b donor) int {
		return cmp.Or(importance(a.guest, b.guest), cmp.Compare(a.Name, b.Name))
	})

	c.squeeze = map[*v1.VirtualMachine]size{}
	var movable []guest
	for _, y := range staying {
		has, floor, step := y.sizes()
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
	// Migrations wait until the squeezes have freed what they can.
	if len(c.squeeze) == 0 {
		c.migrate = cheapest(movable, lacking, func(g guest) size { return g.reserved })
	}
	return c
}
