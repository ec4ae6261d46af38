//go:build e2e

package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestGrowthThatHasNoRoom(t *testing.T) {
	s := newNamespace(t)
	s.apply(strings.Replace(smallVM("web", ""), "use: 1, max: 4", "use: 4, max: 4", 1))
	s.awaitVM("web", "a VM too large for any node to say so", func(vm *v1.VirtualMachine) bool {
		return vm.Status.Reason() == "Unschedulable"
	})
	s.patchGuest("web", `{"cpus":{"use":1}}`)
	node := s.awaitSettled("web").Status.Node
	wantPending := func(reason string) {
		t.Helper()
		vm := s.awaitVM("web", "the condition with reason "+reason, func(vm *v1.VirtualMachine) bool {
			return vmtest.Condition(vm, v1.ConditionResizePending).Reason == reason
		})
		vmtest.Equal(t, "the VM", fmt.Sprint(vm.Status.Phase, " ", vm.Status.CPUs, " ", vm.Status.MemorySize),
			"Running 1 256Mi")
		vmtest.Equal(t, "nproc", s.sh("web", "nproc"), "1")
	}
	withdraw := func() {
		t.Helper()
		s.bellows("scale", "web", "--cpus", "1", "--memory", "256Mi")
		vmtest.Equal(t, "conditions", len(s.awaitSettled("web").Status.Conditions), 1)
		s.await("the pod's spec to go back", func() bool {
			return s.onlyPod("web").Spec.Containers[0].Resources.Requests.Cpu().String() == "1100m"
		})
	}

	s.kubectl("create", "quota", "small", "--hard=requests.memory=1Gi")
	s.await("the quota to count the pod", func() bool {
		return s.kubectl("get", "quota", "small", "-o", `jsonpath={.status.used.requests\.memory}`) == "466Mi"
	})
	_, err := s.tryBellows("scale", "web", "--cpus", "4")
	s.wantContains("scale's error", fmt.Sprint(err), "was not resized", "has no room", "it is back at 1 CPU")
	s.bellows("scale", "web", "--cpus", "4", "--wait=false")
	wantPending("Infeasible")

	// Straight from there, where Kubernetes itself would let the pod past the quota.
	s.patchGuest("web", `{"cpus":{"use":1},"memorySlots":{"use":8}}`)
	wantPending("Refused")
	withdraw()
	s.kubectl("delete", "quota", "small")

	s.apply(`{apiVersion: v1, kind: Pod, metadata: {name: neighbour}, spec: {nodeName: ` + node +
		`, terminationGracePeriodSeconds: 0,
  containers: [{name: c, image: "` + cluster.BusyboxImage +
		`", command: [sleep, "9999"], resources: {requests: {cpu: 600m}}}]}}`)
	s.kubectl("wait", "--for=condition=Ready", "pod/neighbour", "--timeout=3m")
	s.patchGuest("web", `{"cpus":{"use":"1500m"}}`)
	wantPending("Deferred")
	s.kubectl("delete", "pod", "neighbour")
	vmtest.Equal(t, "status.cpus once there is room", s.awaitSettled("web").Status.CPUs.String(), "1.5")
}

// The two settings share a test because each change of the chart is slow.
func TestWithoutInPlaceResizeTheMaximumIsReservedAndWithoutEmulationAVMWaits(t *testing.T) {
	s := newNamespaceIn(t, sharedCluster(t, []string{"--set=inPlaceResize=false,allowEmulation=false"}), testTimeout)
	s.apply(strings.Replace(smallVM("accelerated", ""), "use: 1, max: 4}", "use: 0.25, max: 0.25}", 1))
	s.awaitVM("accelerated", "it to wait for KVM, unless the host has that", func(vm *v1.VirtualMachine) bool {
		if m := vm.Status.Machine; m != nil {
			vmtest.Equal(t, "accelerator", m.Accelerator, "kvm")
			return true
		}
		return vm.Status.Reason() == v1.ReasonUnschedulable &&
			strings.HasPrefix(vmtest.Condition(vm, v1.ConditionAvailable).Message, "the VM waits for a node with KVM")
	})

	s.apply(strings.Replace(smallVM("web", "  enableAcceleration: false"), "max: 4}", "max: 1.5}", 1))
	s.wantContains("the notes", strings.Join(s.awaitSettled("web").Status.Machine.Notes, "\n"),
		"reserves the VM's maximum")
	s.awaitResources("web", "1600m 2256Mi 1600m")
	s.bellows("scale", "web", "--cpus", "1.5", "--memory", "1Gi")
	vmtest.Equal(t, "nproc", s.sh("web", "nproc"), "2")
	vmtest.Equal(t, "the pod's generation", s.onlyPod("web").Generation, 1)
	// The other VM needs its capacity.
	s.kubectl("delete", "neonvm", "web")

	sharedCluster(t, serialValues)
	s.awaitVM("accelerated", "a node, now that emulation is allowed", func(vm *v1.VirtualMachine) bool {
		return vm.Status.Node != ""
	})
}

func TestGrowthIsAskedForAgainWhileTheNodeDaemonIsAway(t *testing.T) {
	s := newNamespace(t)
	s.apply(smallVM("web", ""))
	s.awaitSettled("web")
	daemons := func(selector string) {
		s.kubectl("-n", cluster.Namespace, "patch", "daemonset/bellows-node",
			"-p", `{"spec":{"template":{"spec":{"nodeSelector":{"nowhere":`+selector+`}}}}}`)
	}
	mend := func() {
		daemons("null")
		s.await("the cluster to be ready", func() bool { _, err := s.tryBellows("doctor"); return err == nil })
	}
	t.Cleanup(mend)
	daemons(`"true"`)
	s.await("the daemons to go", func() bool {
		return !strings.Contains(s.kubectl("-n", cluster.Namespace, "get", "pods", "-o", "name"), "bellows-node")
	})

	s.patchGuest("web", `{"cpus":{"use":"1500m"}}`)
	s.awaitCondition("web", v1.ConditionResizePending, "Deferred", "daemon")
	asked := s.onlyPod("web").Generation
	s.await("the kubelet to answer a later request", func() bool {
		return slices.ContainsFunc(s.onlyPod("web").Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodResizePending && c.ObservedGeneration > asked
		})
	})
	mend()
	vmtest.Equal(t, "status.cpus", s.awaitSettled("web").Status.CPUs.String(), "1.5")
	s.awaitResources("web", "1600m 450Mi 1600m")
}
