//go:build e2e

package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestGrowthWithoutCapacity(t *testing.T) {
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
	s.wantContains("scale's error", fmt.Sprint(err), "was not resized", "has too little free capacity",
		"it is back at 1 CPU")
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
	vmtest.Equal(t, "status.cpus once there is capacity", s.awaitSettled("web").Status.CPUs.String(), "1.5")
}
