package pod

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// timeline plays the kubelet and the runner, each of which acts only when told to.
type timeline struct {
	t        *testing.T
	pod      *corev1.Pod
	observed runnerapi.Resources
	goal     Goal
	plan     ResizeStep
}

func startAt(t *testing.T, size runnerapi.Size) *timeline {
	l := &timeline{
		t: t, pod: newPod(newVM(), size), goal: Goal{Size: size, Revision: 1}, plan: ResizeStep{Size: size, Revision: 1},
	}
	l.kubeletActs()
	l.runnerActs()
	return l
}

func (l *timeline) ask(size runnerapi.Size) { l.goal = Goal{Size: size, Revision: l.goal.Revision + 1} }

func (l *timeline) kubeletActs() {
	l.pod.Status = corev1.PodStatus{
		ContainerStatuses: []corev1.ContainerStatus{{Name: "neonvm-runner", Resources: Runner(l.pod).Resources.DeepCopy()}},
	}
}

func (l *timeline) runnerActs() {
	l.observed = runnerapi.Resources{
		Requested: l.plan.Size, CPU: l.plan.Size.CPU, PluggedMemory: l.plan.Size.Memory, Revision: l.plan.Revision,
	}
}

// expect makes a plan, and patches the pod as the controller would.
func (l *timeline) expect(want string) {
	l.t.Helper()
	l.plan = PlanResize(newVM(), l.pod, l.observed, l.goal)
	got := fmt.Sprintf("tell %dm %dMi r%d", l.plan.Size.CPU, l.plan.Size.Memory/units.MiB, l.plan.Revision)
	if l.plan.PodTooSmall {
		got += ", waiting"
	}
	if r := l.plan.Resources; r != nil {
		got += ", reserve " + show(r.Requests)
		Runner(l.pod).Resources = *r
	}
	equal(l.t, got, want)
}

func TestReserveBeforeGrowing(t *testing.T) {
	l := startAt(t, small)
	l.expect("tell 1000m 1024Mi r1")
	l.ask(large)
	l.expect("tell 1000m 1024Mi r1, waiting, reserve cpu=2100m memory=2256Mi")
	l.expect("tell 1000m 1024Mi r1, waiting")
	l.kubeletActs()
	l.expect("tell 2000m 2048Mi r2")
	equal(t, l.plan.Done, false)
	l.runnerActs()
	l.expect("tell 2000m 2048Mi r2")
	equal(t, l.plan.Done, true)
}

func TestReleaseAfterShrinking(t *testing.T) {
	l := startAt(t, large)
	l.ask(small)
	l.expect("tell 1000m 1024Mi r2")
	l.runnerActs()
	l.observed.Resizing = true
	l.expect("tell 1000m 1024Mi r2")
	// What the guest will not give back stays reserved.
	l.observed.Resizing, l.observed.PluggedMemory = false, 1536*units.MiB
	l.expect("tell 1000m 1024Mi r2, reserve cpu=1100m memory=1740Mi")
	l.runnerActs()
	l.expect("tell 1000m 1024Mi r2, reserve cpu=1100m memory=1224Mi")
}

func TestDeferredThenWithdrawn(t *testing.T) {
	l := startAt(t, small)
	l.ask(large)
	l.expect("tell 1000m 1024Mi r1, waiting, reserve cpu=2100m memory=2256Mi")
	l.pod.Spec.NodeName, l.pod.Generation = "n1", 2
	l.pod.Status.Conditions = []corev1.PodCondition{
		{
			Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: "Deferred",
			Message: "cpu", ObservedGeneration: 2,
		},
	}
	l.expect("tell 1000m 1024Mi r1, waiting")
	equal(t, *ResizeProblem(l.pod),
		runnerapi.Problem{Reason: "Deferred", Message: "node n1 has too little free capacity: cpu"})
	l.ask(small)
	l.expect("tell 1000m 1024Mi r3")
	l.runnerActs()
	l.expect("tell 1000m 1024Mi r3, reserve cpu=1100m memory=1224Mi")
	l.pod.Generation = 3
	equal(t, ResizeProblem(l.pod), nil)
}

func TestStatusFromBeforeAShrinkIsNotAcceptance(t *testing.T) {
	l := startAt(t, large)
	l.ask(small)
	l.expect("tell 1000m 1024Mi r2")
	l.runnerActs()
	l.expect("tell 1000m 1024Mi r2, reserve cpu=1100m memory=1224Mi")
	l.ask(large)
	l.expect("tell 1000m 1024Mi r2, waiting")
	l.kubeletActs()
	l.expect("tell 1000m 1024Mi r2, waiting, reserve cpu=2100m memory=2256Mi")
	l.kubeletActs()
	l.expect("tell 2000m 2048Mi r3")
}
