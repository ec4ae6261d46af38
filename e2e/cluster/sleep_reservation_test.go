//go:build e2e

package cluster_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// shellVM has 512Mi, of which it boots with half, and runs what a client of port 7 sends.
func shellVM(name, spec string) string {
	return fmt.Sprintf(`---
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: %s}
spec:
  terminationGracePeriodSeconds: 1
  extraNetwork: {enable: true}
  guest:
    cpus: {min: 0.25, use: 0.5, max: 1}
    memorySlotSize: 256Mi
    memorySlots: {min: 1, use: 2, max: 2}
    rootDisk: {image: %s}
    ports: [{port: 7}]
    readinessProbe: {tcpSocket: {port: 7}}
    command: [nc, -ll, -p, "7", -e, sh]
  %s
`, name, cluster.BusyboxVM, spec)
}

// freezeControlPlane stops this cluster's controllers and API server until the function that it returns is called.
func (s *namespace) freezeControlPlane() (unfreeze func()) {
	var frozen []int
	for _, pid := range s.cluster.Processes() {
		cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		program, _, _ := strings.Cut(string(cmdline), "\x00")
		if name := filepath.Base(program); name == "bellows-controller" || name == "kube-apiserver" {
			frozen = append(frozen, pid)
		}
	}
	if len(frozen) < 2 {
		s.Fatalf("found only %d processes of the control plane", len(frozen))
	}
	signal := func(sig syscall.Signal) {
		for _, pid := range frozen {
			_ = syscall.Kill(pid, sig)
		}
	}
	signal(syscall.SIGSTOP)
	return func() { signal(syscall.SIGCONT) }
}

func TestASleepingVMWakesWhileTheControlPlaneIsDown(t *testing.T) {
	s := newNamespace(t)
	s.apply(shellVM("fixed", "") + shellVM("scaled", "autoscaling: {cpu: {min: 0.5, max: 0.5}, memory: {min: 512Mi}}"))
	names, addresses := []string{"fixed", "scaled"}, map[string]netip.AddrPort{}
	for _, name := range names {
		addresses[name] = netip.AddrPortFrom(netip.MustParseAddr(s.awaitSettled(name).Status.ExtraNetIP), 7)
		s.bellows("suspend", name)
	}
	s.bellows("limit", "fixed", "--disk-iops", "5000", "--ingress-bandwidth", "10Mi", "--egress-bandwidth", "100M")
	// The pod of a migration's target reserves the same, and has the same limits.
	s.bellows("migrate", "fixed")
	for _, name := range names {
		s.awaitVM(name, "status to show the reservation", func(vm *v1.VirtualMachine) bool {
			return vm.Status.Phase == v1.Sleeping && vm.Status.Sleep.Reserved != nil &&
				vm.Status.Sleep.Reserved.Memory.String() == "256Mi"
		})
		s.await("the requests to drop", func() bool {
			for _, c := range s.onlyPod(name).Status.ContainerStatuses {
				if r := c.AllocatedResources; fmt.Sprint(r.Cpu(), r.Memory()) == "350m 450Mi" {
					return true
				}
			}
			return false
		})
	}

	func() {
		defer s.freezeControlPlane()()
		memory := make(chan error)
		for _, name := range names {
			go func() {
				conn, err := s.cluster.Dial(s.ctx, "n1", addresses[name])
				if err == nil {
					defer conn.Close()
					var kib int
					_ = conn.SetDeadline(time.Now().Add(2 * time.Minute))
					// The pause gives a runner that would take more memory the time to do so.
					fmt.Fprintln(conn, "sleep 1; awk '/MemTotal/ { print $2 }' /proc/meminfo")
					_, err = fmt.Fscan(conn, &kib)
					if kib > 256<<10 {
						err = fmt.Errorf("%s has %d KiB, which is more than was reserved", name, kib)
					}
				}
				memory <- err
			}()
		}
		for range names {
			err := <-memory
			if err != nil {
				t.Error(err)
			}
		}
	}()

	for _, name := range names {
		vm := s.awaitVM(name, "the VM to have its size back", func(vm *v1.VirtualMachine) bool {
			return vm.Status.Phase == v1.Running && fmt.Sprint(vm.Status.CPUs, " ", vm.Status.MemorySize) == "0.5 512Mi"
		})
		s.awaitResources(name, "600m 708Mi 600m")
		vmtest.Equal(t, "restarts", vm.Status.RestartCount, 0)
	}
	s.wantContains("the limits in force", s.bellows("get", "fixed"), "disks 5000 IOPS, ingress 10MiB/s, egress 100MB/s")
}
