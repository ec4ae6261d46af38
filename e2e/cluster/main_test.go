//go:build e2e

// Package cluster_test tests Bellows in a real two-node cluster, installed through its
// chart. It needs root and the images of make images. Run it with make e2e.
package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/e2e/internal/installed"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/dirs"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

var cluster *installed.Cluster

func TestMain(m *testing.M) {
	root, err1 := vmtest.Root()
	cache, err2 := dirs.Cache()
	err := errors.Join(err1, err2)
	if err == nil {
		// A fixed directory, so that this run clears away one that was killed.
		cluster, err = installed.Up(context.Background(), root, filepath.Join(cache, "test-cluster"), true, fleetFlags...)
	}
	code := 1
	if err == nil {
		code = m.Run()
		err = cluster.Down()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// space is a namespace of one test's own.
type space struct {
	*testing.T
	ctx  context.Context
	name string
}

var spaces int

func newSpace(t *testing.T) *space {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	t.Cleanup(cancel)
	return newSpaceUntil(ctx, t)
}

func newSpaceUntil(ctx context.Context, t *testing.T) *space {
	spaces++
	s := &space{T: t, ctx: ctx, name: fmt.Sprint("test-", spaces)}
	s.kubectl("create", "namespace", s.name)
	t.Cleanup(func() {
		if t.Failed() {
			for _, args := range [][]string{
				{"get", "neonvm,neonvmm", "-o", "yaml"}, {"get", "pods,events", "-o", "wide"},
				{"logs", "-l", "vm.neon.tech/runner-of", "--prefix", "--tail=20"},
				{"logs", "-n", installed.Namespace, "-l", "app.kubernetes.io/component=controller", "--tail=15"},
			} {
				out, _ := s.try("", args...)
				t.Log(out)
			}
		}
		// The next test needs the room.
		_, _ = s.try("", "delete", "neonvm", "--all")
		_, _ = s.try("", "delete", "pods", "--all", "--grace-period=1", "--timeout=30s")
	})
	s.await("the default service account", func() bool { return s.get("default", &corev1.ServiceAccount{}) })
	return s
}

func (s *space) try(stdin string, args ...string) (string, error) {
	cmd := cluster.Kubectl(s.ctx, append([]string{"-n", s.name}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	return installed.Output(cmd)
}

func (s *space) kubectl(args ...string) string {
	s.Helper()
	return vmtest.Must(s.try("", args...))(s.T)
}

func (s *space) apply(manifest string) {
	s.Helper()
	vmtest.Must(s.try(manifest, "apply", "-f", "-"))(s.T)
}

func (s *space) tryBellows(args ...string) (string, error) {
	return installed.Output(cluster.Bellows(s.ctx, append([]string{"-n", s.name}, args...)...))
}

func (s *space) bellows(args ...string) string {
	s.Helper()
	return vmtest.Must(s.tryBellows(args...))(s.T)
}

func (s *space) sh(vm, script string) string {
	s.Helper()
	return s.bellows("exec", vm, "--", "sh", "-c", script)
}

func (s *space) await(what string, holds func() bool) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, 3*time.Minute)
	defer cancel()
	if !vmtest.Poll(ctx, holds) {
		s.Fatalf("gave up waiting for %s", what)
	}
}

func (s *space) get(name string, into client.Object) bool {
	return cluster.Client.Get(s.ctx, client.ObjectKey{Namespace: s.name, Name: name}, into) == nil
}

func (s *space) awaitVM(name, what string, holds func(*v1.VirtualMachine) bool) (vm *v1.VirtualMachine) {
	s.Helper()
	s.await(what, func() bool {
		vm = &v1.VirtualMachine{}
		return s.get(name, vm) && holds(vm)
	})
	return vm
}

// atRest waits until a VM is available and has acted on its spec.
func (s *space) atRest(name string) *v1.VirtualMachine {
	s.Helper()
	return s.awaitVM(name, "the VM to be at rest", func(vm *v1.VirtualMachine) bool {
		return vm.Status.Phase == v1.Running && vm.Status.Reason() == "Running" &&
			vm.Status.ObservedGeneration == vm.Generation
	})
}

func (s *space) awaitMigration(
	name, what string, holds func(*v1.VirtualMachineMigration) bool,
) (m *v1.VirtualMachineMigration) {
	s.Helper()
	s.await(what, func() bool {
		m = &v1.VirtualMachineMigration{}
		return s.get(name, m) && holds(m)
	})
	return m
}

// outcome waits for a migration to end, and returns its phase and reason, and its message.
func (s *space) outcome(name string) (string, string) {
	s.Helper()
	m := s.awaitMigration(name, "the migration to end", func(m *v1.VirtualMachineMigration) bool {
		return m.Status.Phase.Ended()
	})
	c := meta.FindStatusCondition(m.Status.Conditions, v1.ConditionComplete)
	return string(m.Status.Phase) + " " + c.Reason, c.Message
}

func (s *space) migrate(name, vm, spec string) {
	s.Helper()
	s.apply(fmt.Sprintf("{apiVersion: vm.neon.tech/v1, kind: VirtualMachineMigration, metadata: {name: %s}, spec: "+
		"{vmName: %s, %s}}", name, vm, spec))
}

func (s *space) copying(migration string) *v1.VirtualMachineMigration {
	s.Helper()
	return s.awaitMigration(migration, "memory to be on its way", func(m *v1.VirtualMachineMigration) bool {
		return m.Status.Info.RAM.Transferred > 0
	})
}

func (s *space) patchGuest(vm, guest string) {
	s.Helper()
	s.kubectl("patch", "neonvm", vm, "--type=merge", "-p", `{"spec":{"guest":`+guest+`}}`)
}

// onlyPod waits until a VM has just the pod that its status names, and returns that.
func (s *space) onlyPod(vm string) *corev1.Pod {
	s.Helper()
	var pods corev1.PodList
	s.awaitVM(vm, "the VM to have one pod", func(o *v1.VirtualMachine) bool {
		pods = corev1.PodList{}
		err := cluster.Client.List(s.ctx, &pods, client.InNamespace(s.name),
			client.MatchingLabels{"vm.neon.tech/runner-of": vm})
		return err == nil && len(pods.Items) == 1 && pods.Items[0].Name == o.Status.PodName &&
			pods.Items[0].Labels["vm.neon.tech/name"] == vm
	})
	return &pods.Items[0]
}

// awaitResources waits until the kubelet says that the runner has these.
func (s *space) awaitResources(vm, want string) {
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

func (s *space) contains(what, text string, parts ...string) {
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
`, name, installed.BusyboxVM, spec)
}
