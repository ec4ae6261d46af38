//go:build e2e

package cluster_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// namespace is a test with its own Kubernetes namespace. Its methods fail the test on an error.
type namespace struct {
	*testing.T
	ctx     context.Context
	cluster *cluster.Installation
	name    string
}

const testTimeout = 10 * time.Minute

var (
	namespaces atomic.Int64
	// parallelTests counts the parallel tests that have not finished.
	parallelTests sync.WaitGroup
)

// newNamespace is for a test that has the shared cluster to itself. It has no limits, since such a
// test may fill the nodes exactly.
func newNamespace(t *testing.T) *namespace {
	return newNamespaceIn(t, sharedCluster(t, serialValues), testTimeout)
}

// newParallelNamespace is for a test that leaves the nodes and Bellows's own pods alone. Its VMs
// should have lowCPURequest, so that all fit. It has limits.
func newParallelNamespace(t *testing.T) *namespace {
	s := newUnlimitedParallelNamespace(t)
	s.limit()
	return s
}

func newUnlimitedParallelNamespace(t *testing.T) *namespace {
	parallelTests.Add(1)
	t.Cleanup(parallelTests.Done)
	t.Parallel()
	return newNamespaceIn(t, sharedCluster(t, parallelValues), testTimeout)
}

// lowCPURequest is a line of a VM's spec.
const lowCPURequest = "  overcommit: {cpu: 10}\n"

func newNamespaceIn(t *testing.T, c *cluster.Installation, timeout time.Duration) *namespace {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	t.Cleanup(cancel)
	s := &namespace{t, ctx, c, fmt.Sprint("test-", namespaces.Add(1))}
	s.kubectl("create", "namespace", s.name)
	t.Cleanup(func() {
		if t.Failed() {
			for _, args := range [][]string{
				{"get", "neonvm,neonvmm,vmsnap", "-o", "yaml"}, {"get", "pods,events", "-o", "wide"},
				{"logs", "-l", "vm.neon.tech/runner-of", "--prefix", "--tail=20"},
				{"logs", "-n", cluster.Namespace, "-l", "app.kubernetes.io/component=controller", "--tail=15"},
			} {
				out, _ := s.try("", args...)
				t.Log(out)
			}
		}
		// The next test needs the capacity.
		_, _ = s.try("", "delete", "neonvm", "--all")
		_, _ = s.try("", "delete", "pods", "--all", "--grace-period=1", "--timeout=30s")
	})
	s.await("the default service account", func() bool { return s.get("default", &corev1.ServiceAccount{}) })
	return s
}

// limits gives containers the default limits that many namespaces have, and a quota that makes every
// pod have them. The default requests are small, because the nodes are.
const limits = `
{apiVersion: v1, kind: LimitRange, metadata: {name: defaults}, spec: {limits: [{type: Container,
  default: {cpu: 500m, memory: 512Mi}, defaultRequest: {cpu: 10m, memory: 64Mi}}]}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: quota}, spec: {hard: {pods: 50, services: 20,
  requests.cpu: 50, limits.cpu: 100, requests.memory: 100Gi, limits.memory: 200Gi,
  persistentvolumeclaims: 20, requests.storage: 200Gi}}}`

// limit gives the namespace a LimitRange and a ResourceQuota.
func (s *namespace) limit() {
	s.Helper()
	s.apply(limits)
	s.await("the quota to be counted", func() bool {
		var quota corev1.ResourceQuota
		return s.get("quota", &quota) && len(quota.Status.Used) == len(quota.Spec.Hard)
	})
}

// allowDNS is a NetworkPolicy for a namespace that denies egress. CoreDNS is no pod here, so no selector finds it.
const allowDNS = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: dns},
  spec: {podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}, {port: 53}]}]}}`

// with returns the same namespace for a subtest.
func (s *namespace) with(t *testing.T) *namespace { return &namespace{t, s.ctx, s.cluster, s.name} }

// another returns a second namespace for the same test.
func (s *namespace) another() *namespace { return newNamespaceIn(s.T, s.cluster, testTimeout) }

func awaitOldControllersGone(s *namespace) {
	s.Helper()
	s.await("the old controllers to exit", func() bool {
		return len(strings.Fields(s.kubectl("-n", cluster.Namespace, "get", "pods",
			"-l", "app.kubernetes.io/component=controller", "-o", "name"))) == 2
	})
}

func (s *namespace) try(stdin string, args ...string) (string, error) {
	cmd := s.cluster.Kubectl(s.ctx, append([]string{"-n", s.name}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	return cluster.Output(cmd)
}

func (s *namespace) kubectl(args ...string) string {
	s.Helper()
	return vmtest.Must(s.try("", args...))(s.T)
}

func (s *namespace) apply(manifest string) {
	s.Helper()
	vmtest.Must(s.try(manifest, "apply", "-f", "-"))(s.T)
}

func (s *namespace) tryBellows(args ...string) (string, error) {
	return cluster.Output(s.cluster.Bellows(s.ctx, append([]string{"-n", s.name}, args...)...))
}

func (s *namespace) bellows(args ...string) string {
	s.Helper()
	return vmtest.Must(s.tryBellows(args...))(s.T)
}

func (s *namespace) sh(vm, script string) string {
	s.Helper()
	return s.bellows("exec", vm, "--", "sh", "-c", script)
}

func (s *namespace) await(what string, holds func() bool) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, 3*time.Minute)
	defer cancel()
	if !vmtest.Poll(ctx, holds) {
		s.Fatalf("timed out waiting for %s", what)
	}
}

func (s *namespace) get(name string, into client.Object) bool {
	return s.cluster.Client.Get(s.ctx, client.ObjectKey{Namespace: s.name, Name: name}, into) == nil
}

func (s *namespace) awaitVM(name, what string, holds func(*v1.VirtualMachine) bool) (vm *v1.VirtualMachine) {
	s.Helper()
	s.await(what, func() bool {
		vm = &v1.VirtualMachine{}
		return s.get(name, vm) && holds(vm)
	})
	return vm
}

// awaitSettled waits until a VM is available and has acted on its spec.
func (s *namespace) awaitSettled(name string) *v1.VirtualMachine {
	s.Helper()
	return s.awaitVM(name, "the VM to settle", func(vm *v1.VirtualMachine) bool {
		return vm.Status.Phase == v1.Running && vm.Status.Reason() == "Running" &&
			vm.Status.ObservedGeneration == vm.Generation
	})
}

func (s *namespace) awaitMigration(
	name, what string, holds func(*v1.VirtualMachineMigration) bool,
) (m *v1.VirtualMachineMigration) {
	s.Helper()
	s.await(what, func() bool {
		m = &v1.VirtualMachineMigration{}
		return s.get(name, m) && holds(m)
	})
	return m
}

// awaitOutcome waits for a migration to end, and returns its phase and reason, and its message.
func (s *namespace) awaitOutcome(name string) (string, string) {
	s.Helper()
	m := s.awaitMigration(name, "the migration to end", func(m *v1.VirtualMachineMigration) bool {
		return m.Status.Phase.Ended()
	})
	c := meta.FindStatusCondition(m.Status.Conditions, v1.ConditionComplete)
	return string(m.Status.Phase) + " " + c.Reason, c.Message
}

func (s *namespace) migrate(name, vm, spec string) {
	s.Helper()
	s.apply(fmt.Sprintf("{apiVersion: vm.neon.tech/v1, kind: VirtualMachineMigration, metadata: {name: %s}, spec: "+
		"{vmName: %s, %s}}", name, vm, spec))
}

func (s *namespace) awaitMemoryCopy(migration string) *v1.VirtualMachineMigration {
	s.Helper()
	return s.awaitMigration(migration, "the memory copy to start", func(m *v1.VirtualMachineMigration) bool {
		return m.Status.Info.RAM.Transferred > 0
	})
}

func (s *namespace) patchGuest(vm, guest string) {
	s.Helper()
	s.kubectl("patch", "neonvm", vm, "--type=merge", "-p", `{"spec":{"guest":`+guest+`}}`)
}

// onlyPod waits until a VM has just the pod that its status names, and returns that.
func (s *namespace) onlyPod(vm string) *corev1.Pod {
	s.Helper()
	var pods corev1.PodList
	s.awaitVM(vm, "the VM to have one pod", func(o *v1.VirtualMachine) bool {
		pods = corev1.PodList{}
		err := s.cluster.Client.List(s.ctx, &pods, client.InNamespace(s.name),
			client.MatchingLabels{"vm.neon.tech/runner-of": vm})
		return err == nil && len(pods.Items) == 1 && pods.Items[0].Name == o.Status.PodName &&
			pods.Items[0].Labels["vm.neon.tech/name"] == vm
	})
	return &pods.Items[0]
}

// awaitResources waits until the kubelet says that the runner has these.
func (s *namespace) awaitResources(vm, want string) {
	s.Helper()
	var got string
	defer func() { vmtest.Equal(s.T, "requests and CPU limit", got, want) }()
	s.await("the pod's resources to follow", func() bool {
		for _, c := range s.onlyPod(vm).Status.ContainerStatuses {
			if r := c.Resources; c.Name == "neonvm-runner" && r != nil {
				got = fmt.Sprint(r.Requests.Cpu(), " ", r.Requests.Memory(), " ", r.Limits.Cpu())
			}
		}
		return got == want
	})
}

func (s *namespace) wantContains(what, text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("%s lacks %q: %s", what, part, text)
		}
	}
}

// smallVM is a manifest of a VM of 1 CPU and 256Mi that serves a page, with more lines of spec.
func smallVM(name, spec string) string {
	return fmt.Sprintf(`
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: %s, labels: {tier: web}}
spec:
  terminationGracePeriodSeconds: 1
  guest:
    cpus: {min: 0.25, use: 1, max: 4}
    memorySlotSize: 256Mi
    memorySlots: {min: 1, use: 1, max: 8}
    rootDisk: {image: %s}
    ports: [{name: http, port: 80}, {name: www, port: 80}]
    command: [sh, -c, "mkdir -p /www; echo hello >/www/index.html; httpd -h /www; echo serving; sleep 99999"]
%s
`, name, cluster.BusyboxVM, spec)
}
