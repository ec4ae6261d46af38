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

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/e2e/internal/chaos"
	"github.com/bellows-vm/bellows/e2e/internal/installed"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestChaosInACluster(t *testing.T) {
	dir := t.TempDir()
	s := newSpaceUntil(context.Background(), t)
	if err := cluster.LoadHoldableRunner(s.ctx, chaos.Claim, t.TempDir()); err != nil {
		t.Fatal(err)
	}
	storage := vmtest.Must(cluster.Share(dir, chaos.StorageSize))(t)
	s.claim(chaos.Claim, "ReadWriteMany", "Filesystem", fmt.Sprintf("hostPath: {path: %q}", dir))
	s.apply(chaos.Manifest(installed.PostgresVM,
		"  extraNetwork: {enable: true}\n  overcommit: {cpu: 4}\n  runnerImage: "+installed.HoldableRunner))
	address := netip.MustParseAddr(s.atRest(chaos.VM).Status.ExtraNetIP)
	chaos.Run(t, chaos.World{
		Bellows: func(ctx context.Context, args ...string) *exec.Cmd {
			return cluster.Bellows(ctx, append([]string{"-n", s.name}, args...)...)
		},
		Dial: func(ctx context.Context) (net.Conn, error) {
			return cluster.Dial(ctx, "n1", netip.AddrPortFrom(address, 5432))
		},
		Processes:  cluster.Processes,
		Failpoints: storage, Storage: storage, Volume: filepath.Join(storage, runnerapi.VolumeFile),
		Faults: slices.Concat(
			chaos.KillAndStop("the controller", "bellows-controller"), chaos.KillAndStop("the node daemons", "bellows-node"),
			chaos.KillAndStop("the kubelets", "kubelet"), chaos.KillAndStop("the API server", "kube-apiserver"),
			chaos.AtEachPhase(chaos.Fault{Name: "partition", Strike: s.partition}),
			[]chaos.Fault{{Name: "lose the runners' replies", Strike: s.loseReplies}}),
		Daemons:   []chaos.Daemon{{Program: "bellows-controller"}, {Program: "bellows-node", AtLeast: 2}},
		AtRest:    s.chaosAtRest,
		Remove:    func() { s.kubectl("delete", "neonvm", chaos.VM) },
		Leftovers: s.leftovers,
	})
}

func (s *space) partition(*chaos.Scene) func() {
	set := func(apart bool) {
		if err := cluster.Partition(apart); err != nil {
			s.Error(err)
		}
	}
	set(true)
	return func() { set(false) }
}

// loseReplies lets the runners hear the controller and act, while it hears nothing. Then their
// connections are reset, so that what they said is not merely late.
func (s *space) loseReplies(scene *chaos.Scene) func() {
	runners := scene.Runners()
	nft := func(script string) (err error) {
		for _, pid := range runners {
			_, failure := installed.Output(exec.Command("nsenter", "--net", "--target", strconv.Itoa(pid), "nft", script))
			err = errors.Join(err, failure)
		}
		return err
	}
	if err := nft("add table ip chaos; add chain ip chaos out { type filter hook output priority 0; " +
		"}; add rule ip chaos out tcp sport 25183 ip length > 60 drop"); err != nil {
		s.Log(err) // A source may have ended since.
		scene.Miss()
	}
	return func() {
		_ = nft("flush chain ip chaos out; " +
			"add rule ip chaos out tcp sport 25183 ip length > 60 limit rate 1/day burst 2 packets reject with tcp reset")
	}
}

func (s *space) chaosAtRest(ctx context.Context, vm *v1.VirtualMachine) error {
	var pods, own corev1.PodList
	var moves v1.VirtualMachineMigrationList
	in := client.InNamespace(s.name)
	if err := errors.Join(cluster.Client.List(ctx, &pods, in), cluster.Client.List(ctx, &moves, in),
		cluster.Client.List(ctx, &own, client.InNamespace(installed.Namespace))); err != nil {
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

func (s *space) leftovers(ctx context.Context) error {
	var leases coordinationv1.LeaseList
	if err := cluster.Client.List(ctx, &leases, client.InNamespace(installed.Namespace)); err != nil {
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
		if ports, err := installed.Output(cluster.Command(ctx, node,
			"ls", "/sys/class/net/bellows0/brif")); ports != "bellows-vxlan" {
			return errors.Join(fmt.Errorf("the overlay of %s has the ports %q", node, ports), err)
		}
	}
	return nil
}
