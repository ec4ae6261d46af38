package pod

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func sized(cpu units.MilliCPU, gib units.Bytes) runnerapi.Size {
	return runnerapi.Size{CPU: cpu, Memory: gib * units.GiB}
}

func autoscaledVM() *v1.VirtualMachine {
	vm := &v1.VirtualMachine{Spec: v1.VirtualMachineSpec{
		Guest: v1.Guest{
			CPUs: v1.CPUs{Min: 250, Use: 1000, Max: 4000}, MemorySlots: v1.MemorySlots{Min: 1, Use: 1, Max: 8},
		},
		Autoscaling: &v1.Autoscaling{},
	}}
	vm.Default()
	return vm
}

// node plays the kubelet and the API server for one pod.
type node struct {
	vm     *v1.VirtualMachine
	pod    *corev1.Pod
	bounds Bounds
	// free is the largest VM that there is room for, and capacity the largest that there could be.
	free, capacity runnerapi.Size
	allocated      corev1.ResourceRequirements
}

func newNode(vm *v1.VirtualMachine, size runnerapi.Size, b Bounds) *node {
	n := &node{vm: vm, bounds: b, free: sized(4000, 8), capacity: sized(4000, 8)}
	n.pod = New(vm, Options{Name: "db-1", Size: size, Reserve: size, Bounds: b})
	n.pod.Generation, n.pod.Spec.NodeName = 1, "n1"
	n.pod.Status = n.sync()
	return n
}

func (n *node) patch(r *corev1.ResourceRequirements) {
	Runner(n.pod).Resources = *r
	n.pod.Generation++
}

// sync takes the pod's resize whole or not at all, and returns the status that says so.
func (n *node) sync() corev1.PodStatus {
	asked, status := Runner(n.pod).Resources, corev1.PodStatus{ObservedGeneration: n.pod.Generation}
	fits := func(room runnerapi.Size) bool {
		r := n.bounds.runner(n.vm, asked, room, false)
		has := func(name corev1.ResourceName) bool {
			return coversRequest(r, asked, name) || coversRequest(n.allocated, asked, name)
		}
		return has(corev1.ResourceCPU) && has(corev1.ResourceMemory)
	}
	pending := corev1.PodCondition{
		Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: "Deferred", ObservedGeneration: n.pod.Generation,
	}
	if !fits(n.capacity) {
		pending.Reason = "Infeasible"
	}
	if fits(n.free.Min(n.capacity)) {
		n.allocated = asked
	} else {
		status.Conditions = []corev1.PodCondition{pending}
	}
	status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "neonvm-runner", Resources: n.allocated.DeepCopy(), AllocatedResources: n.allocated.Requests,
	}}
	return status
}

// dealings is a timeline of a runner that asks for room, and a kubelet that acts when told to.
type dealings struct {
	*node
	t        *testing.T
	observed runnerapi.Observed
	terms    GrantTerms
}

func deal(t *testing.T, vm *v1.VirtualMachine, size runnerapi.Size) *dealings {
	d := &dealings{node: newNode(vm, size, Bounds{}), t: t, terms: GrantTerms{Settings: vm.AutoscalingSettings()}}
	d.has(size)
	return d
}

func (d *dealings) has(size runnerapi.Size) {
	d.observed.Resources = runnerapi.Resources{
		Requested: size, CPU: size.CPU, PluggedMemory: size.Memory, OnlineMemory: size.Memory,
	}
	d.observed.Scaling = &runnerapi.Scaling{Needed: size, Requested: size, Granted: size}
}

func (d *dealings) ask(needed, asked runnerapi.Size) {
	d.observed.Scaling.Needed, d.observed.Scaling.Requested = needed, asked
}

func (d *dealings) kubeletActs() { d.pod.Status = d.sync() }

func (d *dealings) plan() GrantStep { return PlanGrant(d.vm, d.pod, d.observed, d.terms) }

func (d *dealings) expect(want string) {
	d.t.Helper()
	plan := d.plan()
	got := fmt.Sprint("grant ", plan.Grant.Size.CPU, " ", plan.Grant.Size.Memory)
	if plan.Obstacle != nil {
		got += ", " + plan.Obstacle.Reason
	}
	if r := plan.Resources; r != nil {
		got += ", reserve " + show(r.Requests)
		d.patch(r)
	}
	equal(d.t, got, want)
}

// converge lets the kubelet answer until nothing more is asked of it.
func (d *dealings) converge(want string) {
	d.t.Helper()
	for range 50 {
		d.kubeletActs()
		if r := d.plan().Resources; r != nil {
			d.patch(r)
		}
	}
	d.expect(want)
}

func TestNeedComesBeforeHeadroomAndBoost(t *testing.T) {
	d := deal(t, autoscaledVM(), small)
	d.ask(sized(1500, 2), sized(2000, 3))
	for _, step := range []string{
		"grant 1 1Gi, reserve cpu=1100m memory=2256Mi",
		"grant 1 2Gi, reserve cpu=1600m memory=2256Mi",
		"grant 1.5 2Gi, reserve cpu=1600m memory=3288Mi",
		"grant 1.5 3Gi, reserve cpu=2100m memory=3288Mi",
		"grant 2 3Gi",
	} {
		d.expect(step)
		d.kubeletActs()
	}
}

func TestHeadroomThatDoesNotFitIsNoObstacle(t *testing.T) {
	d := deal(t, autoscaledVM(), small)
	d.free = sized(4000, 1)
	d.ask(small, sized(1000, 2))
	d.converge("grant 1 1Gi")
	d.ask(sized(2000, 1), sized(2000, 2))
	d.expect("grant 1 1Gi, reserve cpu=2100m memory=1224Mi")
	d.converge("grant 2 1Gi")
	d.ask(large, sized(2000, 3))
	d.expect("grant 2 1Gi, Deferred")
}

func TestAVMTakesWhatCapacityThereIs(t *testing.T) {
	d := deal(t, autoscaledVM(), small)
	d.free, d.capacity = sized(1600, 8), sized(2100, 8)
	d.ask(sized(4000, 2), sized(4000, 2))
	d.converge("grant 1.5 2Gi, Deferred")
	d.free = d.capacity
	d.converge("grant 2 2Gi, Infeasible")

	// The quota does not count a pod in this state, so it asks for more only once it is out of it.
	d.ask(sized(4000, 3), sized(4000, 3))
	d.expect("grant 2 2Gi, reserve cpu=2100m memory=2256Mi")
	d.expect("grant 2 2Gi")
	d.kubeletActs()
	d.expect("grant 2 2Gi, reserve cpu=2100m memory=3288Mi")
}

func TestAReleaseIsNotHeldUpByADeferredGrowth(t *testing.T) {
	d := deal(t, autoscaledVM(), large)
	d.free = large
	d.ask(sized(3000, 2), sized(3000, 2))
	d.converge("grant 2 2Gi, Deferred")
	d.has(sized(2000, 1))
	d.ask(sized(3000, 1), sized(3000, 1))
	d.expect("grant 2 1Gi, reserve cpu=2100m memory=1224Mi")
	d.converge("grant 2 1Gi, Deferred")
	equal(t, show(d.allocated.Requests), "cpu=2100m memory=1224Mi")
}

func TestWhatIsPluggedStaysReserved(t *testing.T) {
	d := deal(t, autoscaledVM(), large)
	d.has(small)
	d.observed.Resources.PluggedMemory = 1536 * units.MiB
	d.expect("grant 1 1Gi, reserve cpu=1100m memory=1740Mi")
}

func TestCPUIsGrantedOnceItsLimitIsInForce(t *testing.T) {
	d := deal(t, autoscaledVM(), small)
	d.ask(sized(2000, 1), sized(2000, 1))
	d.expect("grant 1 1Gi, reserve cpu=2100m memory=1224Mi")
	d.pod.Status.ContainerStatuses[0].AllocatedResources = Runner(d.pod).Resources.Requests
	d.expect("grant 1 1Gi")
	d.kubeletActs()
	d.expect("grant 2 1Gi")
}

func TestAGrantCountsOvercommitAndFloors(t *testing.T) {
	vm := autoscaledVM()
	vm.Spec.Overcommit = &v1.Overcommit{CPU: new(resource.MustParse("4"))}
	vm.Spec.PodResources.Requests = list("memory=4Gi")
	d := deal(t, vm, small)
	d.ask(sized(2000, 2), sized(2000, 3))
	d.expect("grant 1 3Gi, reserve cpu=600m memory=4Gi")
}

func TestABoostThatDoesNotFitHoldsUpNoLimit(t *testing.T) {
	vm := autoscaledVM()
	vm.Spec.Overcommit = &v1.Overcommit{CPU: new(resource.MustParse("4"))}
	vm.Spec.PodResources.Requests = list("cpu=500m")
	d := deal(t, vm, small)
	d.free = small
	d.ask(small, sized(4000, 1))
	d.expect("grant 1 1Gi, reserve cpu=1100m memory=1224Mi")
	d.ask(sized(1500, 1), sized(4000, 1))
	d.converge("grant 1.5 1Gi")
}

func TestAGrantDuringAMigration(t *testing.T) {
	d := deal(t, autoscaledVM(), small)
	d.free, d.terms.Limit = sized(1000, 8), large
	d.ask(sized(2000, 3), sized(2000, 4))
	d.converge("grant 1 2Gi, Deferred")
	d.terms.Sending = true
	d.converge("grant 1 2Gi")
	equal(t, show(d.allocated.Requests)+", limit "+d.allocated.Limits.Cpu().String(),
		"cpu=1100m memory=2256Mi, limit 2100m")
}

func TestASnapshotHasAnExtraCoreThatGivesWayToGrowth(t *testing.T) {
	describe := func(r *corev1.ResourceRequirements) string {
		return show(r.Requests) + ", limit " + r.Limits.Cpu().String()
	}
	const with, without = "cpu=1100m memory=2256Mi, limit 2100m", "cpu=1100m memory=2256Mi, limit 1100m"

	d := deal(t, autoscaledVM(), small)
	d.terms.Snapshotting = true
	d.converge("grant 1 1Gi")
	equal(t, d.allocated.Limits.Cpu().String(), "2100m")
	d.ask(sized(1000, 2), sized(1000, 2))
	equal(t, describe(d.plan().Resources), with)
	equal(t, describe(d.plan().Fallback), without)
	d.converge("grant 1 2Gi")
	d.terms.Snapshotting = false
	equal(t, describe(d.plan().Resources), without)

	l := startAt(t, small)
	fixed := PlanResize(newVM(), l.pod, l.observed, Goal{Size: sized(1000, 2), Revision: 2, Snapshotting: true})
	equal(t, describe(fixed.Resources), with)
	equal(t, describe(fixed.Fallback), without)
}

// A release that went with a growth could be deferred, and applied just as it is taken back. The
// status from before it would then pass for consent.
func TestALimitIsReleasedAloneWhereTheRequestCannotShowIt(t *testing.T) {
	vm := autoscaledVM()
	vm.Spec.PodResources.Requests = list("cpu=700m")
	vm.Spec.Overcommit = &v1.Overcommit{CPU: new(resource.MustParse("4"))}
	d := deal(t, vm, sized(1000, 1))
	d.kubeletActs()
	d.has(sized(500, 1))
	d.ask(sized(500, 2), sized(500, 2))
	got := PlanGrant(vm, d.pod, d.observed, d.terms).Resources
	if want := Resources(vm, *got, sized(500, 1), false); show(got.Requests) != show(want.Requests) ||
		show(got.Limits) != show(want.Limits) {
		t.Errorf("the pod asks for %s up to %s", show(got.Requests), show(got.Limits))
	}
}
