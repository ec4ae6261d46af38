//go:build e2e && long

package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/e2e/internal/chaos"
	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestChaosInACluster(t *testing.T) {
	dir := t.TempDir()
	s := newNamespaceIn(t, sharedCluster(t, serialValues), 24*time.Hour)
	if err := s.cluster.LoadFailpointRunner(s.ctx, chaos.Claim, t.TempDir()); err != nil {
		t.Fatal(err)
	}
	storage := vmtest.Must(s.cluster.Share(dir, chaos.StorageSize))(t)
	s.claim(chaos.Claim, "ReadWriteMany", "Filesystem", fmt.Sprintf("hostPath: {path: %q}", dir))
	s.apply(chaos.Manifest(cluster.PostgresVM,
		"  extraNetwork: {enable: true}\n  overcommit: {cpu: 4}\n  runnerImage: "+cluster.FailpointRunner))
	address := netip.MustParseAddr(s.awaitSettled(chaos.VM).Status.ExtraNetIP)
	chaos.Run(t, chaos.Environment{
		Bellows: func(ctx context.Context, args ...string) *exec.Cmd {
			return s.cluster.Bellows(ctx, append([]string{"-n", s.name}, args...)...)
		},
		Dial: func(ctx context.Context) (net.Conn, error) {
			return s.cluster.Dial(ctx, "n1", netip.AddrPortFrom(address, 5432))
		},
		Processes:  s.cluster.Processes,
		Failpoints: storage, Storage: storage, Volume: filepath.Join(storage, runnerapi.VolumeFile),
		Faults: slices.Concat(
			chaos.KillAndStop("the controller", "bellows-controller"), chaos.KillAndStop("the node daemons", "bellows-node"),
			chaos.KillAndStop("the kubelets", "kubelet"), chaos.KillAndStop("the API server", "kube-apiserver"),
			chaos.AtEachPhase(chaos.Fault{Name: "partition", Inject: s.partition}),
			[]chaos.Fault{{Name: "lose the runners' replies", Inject: s.loseReplies}}),
		Daemons:   []chaos.Daemon{{Program: "bellows-controller"}, {Program: "bellows-node", AtLeast: 2}},
		Settled:   s.chaosSettled,
		Remove:    func() { s.kubectl("delete", "neonvm", chaos.VM) },
		Leftovers: s.leftovers,
	})
}

func (s *namespace) partition(*chaos.Injection) func() {
	set := func(apart bool) {
		if err := s.cluster.Partition(apart); err != nil {
			s.Error(err)
		}
	}
	set(true)
	return func() { set(false) }
}

// loseReplies lets the runners hear the controller and act, while it hears nothing. Then their
// connections are reset, so that their replies are not merely late.
func (s *namespace) loseReplies(injection *chaos.Injection) func() {
	runners := injection.Runners()
	nft := func(script string) (err error) {
		for _, pid := range runners {
			_, failure := cluster.Output(exec.Command("nsenter", "--net", "--target", strconv.Itoa(pid), "nft", script))
			err = errors.Join(err, failure)
		}
		return err
	}
	if err := nft("add table ip chaos; add chain ip chaos out { type filter hook output priority 0; " +
		"}; add rule ip chaos out tcp sport 25183 ip length > 60 drop"); err != nil {
		s.Log(err) // A source may have ended since.
		injection.Miss()
	}
	return func() {
		_ = nft("flush chain ip chaos out; " +
			"add rule ip chaos out tcp sport 25183 ip length > 60 limit rate 1/day burst 2 packets reject with tcp reset")
	}
}

func (s *namespace) chaosSettled(ctx context.Context, vm *v1.VirtualMachine) error {
	var pods, own corev1.PodList
	var moves v1.VirtualMachineMigrationList
	in := client.InNamespace(s.name)
	if err := errors.Join(s.cluster.Client.List(ctx, &pods, in), s.cluster.Client.List(ctx, &moves, in),
		s.cluster.Client.List(ctx, &own, client.InNamespace(cluster.Namespace))); err != nil {
		return err
	}
	for _, m := range moves.Items {
		if !m.Status.Phase.Ended() {
			return fmt.Errorf("migration %s has not ended: %v", m.Name, m.Status.Conditions)
		}
	}
	for _, p := range own.Items {
		if len(p.Status.ContainerStatuses) == 0 || !p.Status.ContainerStatuses[0].Ready {
			return fmt.Errorf("pod %s is not ready", p.Name)
		}
	}
	if len(pods.Items) != 1 || pods.Items[0].Name != vm.Status.PodName {
		return fmt.Errorf("the VM has %d pods", len(pods.Items))
	}
	for _, c := range pods.Items[0].Status.ContainerStatuses {
		if c.Name == "neonvm-runner" && c.AllocatedResources.Memory().Cmp(*vm.Status.MemorySize) > 0 {
			return nil
		}
	}
	return fmt.Errorf("the node has reserved less than the guest's %s: %v",
		vm.Status.MemorySize, pods.Items[0].Status.ContainerStatuses)
}

func (s *namespace) leftovers(ctx context.Context) error {
	var leases coordinationv1.LeaseList
	if err := s.cluster.Client.List(ctx, &leases, client.InNamespace(cluster.Namespace)); err != nil {
		return err
	}
	for _, l := range leases.Items {
		if strings.Contains(fmt.Sprint(l.Labels, l.Annotations), s.name) {
			return fmt.Errorf("there is the lease %s", l.Name)
		}
	}
	if left := s.kubectl("get", "pods,secrets", "-o", "name"); left != "" {
		return fmt.Errorf("there is %s", left)
	}
	for _, node := range []string{"n1", "n2"} {
		if ports, err := cluster.Output(s.cluster.Command(ctx, node,
			"ls", "/sys/class/net/bellows0/brif")); ports != "bellows-vxlan" {
			return errors.Join(fmt.Errorf("the overlay of %s has the ports %q", node, ports), err)
		}
	}
	return nil
}
