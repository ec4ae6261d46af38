//go:build e2e

package cluster_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestFailedMigrationsLeaveTheSourceUntouched(t *testing.T) {
	s := newParallelNamespace(t)
	s.apply(smallVM("web", lowCPURequest))
	first := s.awaitSettled("web")
	boot := s.sh("web", vmtest.BootID)
	untouched := func() {
		t.Helper()
		s.awaitSettled("web")
		vmtest.Equal(t, "pod", s.onlyPod("web").Name, first.Status.PodName)
		vmtest.Equal(t, "the guest's boot", s.sh("web", vmtest.BootID), boot)
	}

	s.migrate("nowhere", "web", `completionTimeout: 5, nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: In, values: [none]}]}]}}`)
	result, message := s.awaitOutcome("nowhere")
	vmtest.Equal(t, "an unschedulable target", result, "Failed TargetLate")
	s.wantContains("its message", message, "has no node")
	untouched()

	s.migrate("unscheduled", "web", "nodeSelector: {disk: none}")
	s.awaitVM("web", "a target", func(vm *v1.VirtualMachine) bool { return vm.Status.Phase == v1.PreMigrating })
	s.kubectl("delete", "neonvmm", "unscheduled")
	untouched()

	// The disk is soon copied at this rate, and the memory is not.
	const crawl = "maxBandwidth: 1Mi"
	s.migrate("deleted", "web", crawl)
	s.awaitMemoryCopy("deleted")
	s.migrate("dying", "web", crawl)
	s.awaitMigration("dying", "the second migration to wait", func(m *v1.VirtualMachineMigration) bool {
		return len(m.Status.Conditions) == 1 && m.Status.Conditions[0].Reason == "WaitingForMigration"
	})
	s.kubectl("delete", "neonvmm", "deleted")
	s.kubectl("delete", "pod", s.awaitMemoryCopy("dying").Status.TargetPodName, "--force")
	result, _ = s.awaitOutcome("dying")
	s.wantContains("a target that dies", result, "Failed T")
	untouched()

	s.migrate("slow", "web", "maxBandwidth: 100Ki, completionTimeout: 9")
	result, _ = s.awaitOutcome("slow")
	if result != "Failed TimedOut" && result != "Failed TargetLate" {
		t.Errorf("a migration past its deadline: %s", result)
	}
	untouched()

	s.bellows("scale", "web", "--cpus", "0.5")
	s.migrate("here", "web", "incremental: false, preventMigrationToSameHost: false, nodeSelector: "+
		"{kubernetes.io/hostname: "+first.Status.Node+"}")
	result, _ = s.awaitOutcome("here")
	vmtest.Equal(t, "a migration within the node", result, "Succeeded Completed")
	vmtest.Equal(t, "node", s.awaitSettled("web").Status.Node, first.Status.Node)
	vmtest.Equal(t, "the guest's boot", s.sh("web", vmtest.BootID), boot)

	// The source's pod is lost halfway.
	s.migrate("orphan", "web", crawl)
	s.kubectl("delete", "pod", s.awaitMemoryCopy("orphan").Status.SourcePodName)
	result, _ = s.awaitOutcome("orphan")
	s.wantContains("a migration whose source ends", result, "Failed")
	s.awaitVM("web", "a restart", func(vm *v1.VirtualMachine) bool {
		return vm.Status.RestartCount == 1 && vm.Status.Phase == v1.Running
	})
	s.onlyPod("web")
}

// The node does not come back, so this test runs after all others.
func TestVMOnADeadNode(t *testing.T) {
	t.Parallel()
	parallelTests.Wait()
	s := newNamespaceIn(t, sharedCluster(t, parallelValues), testTimeout)
	s.apply(smallVM("web", "  nodeSelector: {kubernetes.io/hostname: n2}"))
	pod := s.awaitSettled("web").Status.PodName
	s.kubectl("cordon", "n2")
	s.kubectl("-n", cluster.Namespace, "delete", "pods", "-l", "app.kubernetes.io/component=controller",
		"--field-selector=spec.nodeName=n2")
	if err := s.cluster.KillNode("n2"); err != nil {
		t.Fatal(err)
	}
	vm := s.awaitVM("web", "the loss to be noticed", func(vm *v1.VirtualMachine) bool {
		return vm.Status.Reason() == "RunnerUnreachable"
	})
	vmtest.Equal(t, "the pod, which may yet be running", vm.Status.PodName, pod)

	s.kubectl("delete", "neonvm", "web", "--timeout=1m")
	s.apply(strings.Replace(smallVM("web", ""), "tier: web", "tier: again", 1))
	s.awaitVM("web", "a VM of the same name to wait", func(vm *v1.VirtualMachine) bool {
		return vm.Status.Reason() == "OldPodRunning"
	})
	s.kubectl("delete", "pod", pod, "--force")
	vmtest.Equal(t, "node", s.awaitSettled("web").Status.Node, "n1")
	vmtest.Equal(t, "the old pod", s.get(pod, &corev1.Pod{}), false)
}
