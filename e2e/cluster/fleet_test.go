//go:build e2e

package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// echoVM is a manifest of a VM that prefers node n1, and echoes what comes to port 7 of its overlay address.
func echoVM(name, cpus, spec string) string {
	return fmt.Sprintf(`---
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: %s}
spec:
  terminationGracePeriodSeconds: 1
  extraNetwork: {enable: true}
  guest:
    cpus: {min: 0.25, use: %s, max: 2}
    memorySlotSize: 128Mi
    rootDisk: {image: %s}
    ports: [{port: 7}]
    command: [nc, -ll, -p, "7", -e, cat]
  %s
`, name, cpus, cluster.BusyboxVM, spec)
}

// startOn starts VMs on n1 without tying them to it.
func (s *namespace) startOn(manifest string, names ...string) (vms []*v1.VirtualMachine) {
	s.Helper()
	s.kubectl("cordon", "n2")
	defer s.kubectl("uncordon", "n2")
	s.apply(manifest)
	for _, name := range names {
		vms = append(vms, s.awaitSettled(name))
	}
	return vms
}

// startEchoClient starts a pod on n2 that keeps one connection to each address, and returns a function that
// waits for a further answer on each.
func (s *namespace) startEchoClient(addresses ...string) (awaitAnswers func()) {
	s.Helper()
	script := `for a in ` + strings.Join(addresses, " ") +
		`; do (while sleep 0.3; do echo $a; done | nc $a 7; echo closed) & done; wait`
	s.kubectl("run", "talker", "--image="+cluster.BusyboxImage, "--restart=Never",
		`--overrides={"spec":{"nodeName":"n2"}}`,
		"--command", "--", "sh", "-c", script)
	return func() {
		s.Helper()
		before, _ := s.try("", "logs", "talker")
		s.await("an answer on each connection", func() bool {
			now, _ := s.try("", "logs", "talker")
			if strings.Contains(now, "closed") {
				s.Fatal("a connection was closed")
			}
			return !slices.ContainsFunc(addresses, func(a string) bool {
				return strings.Count(now, a+"\n") <= strings.Count(before, a+"\n")+1
			})
		})
	}
}

// watchMigrations returns a function that says how many ran at once at the most, and all that they waited for.
func (s *namespace) watchMigrations() func() (most int, reasons string) {
	ctx, stop := context.WithCancel(s.ctx)
	s.Cleanup(stop)
	watch := vmtest.Must(s.cluster.Client.Watch(ctx, &v1.VirtualMachineMigrationList{},
		client.InNamespace(s.name), fromNow(s)))(s.T)
	most, reasons, running, done := 0, "", map[string]bool{}, make(chan struct{})
	go func() {
		defer close(done)
		for e := range watch.ResultChan() {
			if m, ok := e.Object.(*v1.VirtualMachineMigration); ok {
				running[m.Name] = true
				if m.Status.Phase != v1.MigrationRunning {
					delete(running, m.Name)
				}
				if c := meta.FindStatusCondition(m.Status.Conditions, v1.ConditionComplete); c != nil {
					reasons += c.Message + "\n"
				}
				most = max(most, len(running))
			}
		}
	}()
	return func() (int, string) {
		stop()
		<-done
		return most, reasons
	}
}

func fromNow(s *namespace) client.ListOption {
	var list v1.VirtualMachineMigrationList
	if err := s.cluster.Client.List(s.ctx, &list); err != nil {
		s.Fatal(err)
	}
	return &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}}
}

func (s *namespace) causes() string {
	s.Helper()
	return s.kubectl("get", "neonvmm", "-o",
		`jsonpath={range .items[*]}{.spec.vmName} {.metadata.labels.vm\.neon\.tech/migration-cause} {.status.phase};{end}`)
}

func TestADrainMigratesThreeVMsOneAtATime(t *testing.T) {
	s := newNamespace(t)
	vms := s.startOn(echoVM("a", "0.4", "")+echoVM("b", "0.4", "cpuBurst: 0.5")+
		echoVM("c", "0.4", "evictionStrategy: Restart"), "a", "b", "c")
	awaitAnswers := s.startEchoClient(vms[0].Status.ExtraNetIP, vms[1].Status.ExtraNetIP, vms[2].Status.ExtraNetIP)
	awaitAnswers()
	seen := s.watchMigrations()

	t.Cleanup(func() { s.kubectl("uncordon", "n1") })
	s.wantContains("the drain's output",
		s.kubectl("drain", "n1", "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=5m"), "node/n1 drained")
	awaitAnswers()
	for _, before := range vms {
		after := s.awaitSettled(before.Name)
		vmtest.Equal(t, "node and restarts of "+before.Name,
			fmt.Sprint(after.Status.Node, " ", after.Status.RestartCount), "n2 0")
	}
	most, reasons := seen()
	vmtest.Equal(t, "the most migrations at once", most, 1)
	s.wantContains("what the migrations waited for", reasons, "node n1 is at its limit of 1")
	vmtest.Equal(t, "the migrations", s.causes(), "a Eviction Succeeded;b Eviction Succeeded;c Eviction Succeeded;")
	s.awaitResources("b", "500m 321Mi 1")
}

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
