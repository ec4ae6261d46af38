//go:build e2e && long

package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestRebalancerMigratesAVMOffAFullNodeAndNotBack(t *testing.T) {
	s := newNamespace(t)
	s.startOn(echoVM("small", "0.25", "serviceClass: BestEffort")+echoVM("large", "0.5", "serviceClass: BestEffort"),
		"small", "large")
	s.fill("n1", "1080m")
	s.awaitVM("small", "the small VM to be on n2", func(vm *v1.VirtualMachine) bool { return vm.Status.Node == "n2" })
	s.onlyPod("small")

	// Now n2 is the full one, and n1 has capacity. Its event shows that the rebalancer has looked at
	// both since, and that the VM does not go back.
	s.kubectl("delete", "pod", "n1")
	s.kubectl("delete", "events", "-n", "default", "--field-selector=reason=CannotRebalance")
	s.fill("n2", "460m")
	s.await("the rebalancer to give up on n2", func() bool {
		return s.kubectl("get", "events", "-n", "default", "--field-selector=reason=CannotRebalance,involvedObject.name=n2",
			"-o", "name") != ""
	})
	vmtest.Equal(t, "the migrations", s.causes(), "small Rebalance Succeeded;")
}

func TestBestEffortVMShrinksAndThenMigratesForAHigherClass(t *testing.T) {
	s := newNamespace(t)
	// Its label keeps the rebalancer out of this.
	batch := strings.Replace(echoVM("batch", "1", "serviceClass: BestEffort"), "{name: batch}",
		"{name: batch, labels: {"+v1.LabelAutoMigration+`: "false"}}`, 1)
	s.startOn(batch+echoVM("db", "0.5", ""), "batch", "db")

	s.patchGuest("db", `{"cpus":{"use":1.1}}`)
	vmtest.Equal(t, "the CPU of db", s.awaitSettled("db").Status.CPUs.String(), "1.1")
	s.awaitVM("batch", "batch to show its squeeze", func(vm *v1.VirtualMachine) bool {
		return vm.Status.CPUs.String() == "0.5" && vm.Status.Squeeze != nil && vm.Status.Squeeze.For == s.name+"/db"
	})

	s.patchGuest("db", `{"cpus":{"use":1.75}}`)
	s.awaitVM("batch", "batch to be at its minimum", func(vm *v1.VirtualMachine) bool {
		return vm.Status.CPUs.String() == "0.25"
	})
	s.kubectl("label", "neonvm", "batch", v1.LabelAutoMigration+"-")
	vmtest.Equal(t, "the CPU of db", s.awaitSettled("db").Status.CPUs.String(), "1.75")
	s.awaitVM("batch", "batch to have its size back on n2", func(vm *v1.VirtualMachine) bool {
		return vm.Status.Node == "n2" && vm.Status.CPUs.String() == "1" && vm.Status.Squeeze == nil &&
			vm.Status.RestartCount == 0
	})
}

func TestAVMBoundToItsNodeIsUpgradedThereAndFollowsItsEvictionStrategy(t *testing.T) {
	data := hostPathSource(t)
	s := newNamespace(t)
	s.claim("data", "ReadWriteOnce", "Filesystem", data)
	const image, old = "localhost/bellows-runner:dev", "localhost/bellows-runner:old"
	vmtest.Must(cluster.Output(s.cluster.Command(s.ctx, "n1", "ctr", "-n", "k8s.io", "images", "tag",
		"--force", image, old)))(t)
	s.kubectl("create", "priorityclass", s.name, "--value=7")
	spec := "disks: [{name: d, mountPath: /d, persistentVolumeClaim: {claimName: data}}]\n  serviceClass: " +
		"Guaranteed\n  priorityClassName: " + s.name + "\n  runnerImage: " + old
	before := s.startOn(strings.Replace(echoVM("a", "0.25", spec), "max: 2", "max: 0.5", 1), "a")[0]
	s.awaitResources("a", "600m 321Mi 600m")

	s.kubectl("patch", "neonvm", "a", "--type=merge", "-p", `{"spec":{"runnerImage":null}}`)
	s.awaitVM("a", "another pod", func(vm *v1.VirtualMachine) bool { return vm.Status.PodName != before.Status.PodName })
	pod := s.onlyPod("a")
	vmtest.Equal(t, "image, priority and restarts", fmt.Sprint(pod.Spec.Containers[0].Image, " ", *pod.Spec.Priority,
		" ", s.awaitSettled("a").Status.RestartCount), image+" 7 0")
	vmtest.Equal(t, "the migrations", s.causes(), "a Upgrade Succeeded;")

	s.sh("a", "echo kept >/d/file")
	eviction := fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q}}`, pod.Name)
	evict := func() error {
		_, err := s.try(eviction, "create", "--raw", "/api/v1/namespaces/"+s.name+"/pods/"+pod.Name+"/eviction", "-f", "-")
		return err
	}
	s.wantContains("the answer to an eviction", fmt.Sprint(evict()), "TooManyRequests", "claim data", "evictionStrategy")
	s.kubectl("patch", "neonvm", "a", "--type=merge", "-p", `{"spec":{"evictionStrategy":"Restart"}}`)
	vmtest.Equal(t, "the next answer", evict(), nil)
	s.awaitVM("a", "the VM to have booted again", func(vm *v1.VirtualMachine) bool {
		return vm.Status.RestartCount == 1 && vm.Status.Reason() == "Running"
	})
	vmtest.Equal(t, "a file that was never synced", s.sh("a", "cat /d/file"), "kept")
}
