package vm

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/controller/internal/pod"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestAPodWithNoNodeFollowsTheSpec(t *testing.T) {
	w := newWorld(t)
	w.createVM(v1.VirtualMachineSpec{Guest: v1.Guest{CPUs: v1.CPUs{Min: 1000, Use: 64000}}})
	w.settle()
	p := w.onlyPod()
	p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse}}
	w.must(w.api.Status().Update(t.Context(), p))
	vm := w.vm()
	vm.Spec.Guest.CPUs.Use = 1000
	vm.Generation++
	w.must(w.api.Update(t.Context(), vm))
	w.settle()
	w.equal(pod.Runner(w.onlyPod()).Resources.Requests.Cpu().String(), "1100m")
}

func TestADeadDiskContainerRestartsTheVM(t *testing.T) {
	w := newWorld(t)
	w.scheduled(v1.VirtualMachineSpec{})
	p := w.onlyPod()
	p.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: "root-disk", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 128}}},
	}
	w.must(w.api.Status().Update(t.Context(), p))
	w.settle()
	w.equal(w.vm().Status.RestartCount, int32(1))
}

func TestAVMWithAForbiddenProgramGetsNoPod(t *testing.T) {
	w := newWorld(t)
	w.reconciler.Settings.Forbidden = pod.Forbidden{pod.InitScript}
	w.createVM(v1.VirtualMachineSpec{InitScript: "true"})
	w.settle()
	w.equal(w.vm().Status.Reason(), v1.ReasonPodRefused)
	w.equal(len(w.pods()), 0)
}
