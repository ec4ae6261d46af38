//go:build e2e

package cluster_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

func TestAnAllocationWaitsForALateGrantAndNotForOneThatIsRefused(t *testing.T) {
	s := newNamespace(t)
	s.apply(`
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: vm}
spec:
  terminationGracePeriodSeconds: 1
  extraNetwork: {enable: true}
  autoscaling: {memory: {max: 768Mi}}
  guest:
    cpus: {min: 1, use: 1, max: 1}
    memorySlotSize: 128Mi
    memorySlots: {min: 2, use: 2, max: 24}
    rootDisk: {image: ` + cluster.BusyboxVM + `}
    ports: [{port: 7}]
    command: [nc, -ll, -p, "7", -e, sh]
`)
	address := netip.AddrPortFrom(netip.MustParseAddr(s.awaitSettled("vm").Status.ExtraNetIP), 7)
	var shell net.Conn
	s.await("the workload to listen", func() bool {
		var err error
		shell, err = s.cluster.Dial(s.ctx, "n1", address)
		return err == nil
	})
	defer shell.Close()
	_ = shell.SetDeadline(time.Now().Add(3 * time.Minute))
	allocate := func(size string) {
		fmt.Fprintf(shell, "dd if=/dev/zero of=/dev/null iflag=fullblock bs=%s count=1 2>/dev/null; echo $?\n", size)
	}
	exitCode := func() (code int) {
		vmtest.Must(fmt.Fscan(shell, &code))(t)
		return code
	}

	unfreeze := s.freezeControlPlane()
	allocate("500M")
	time.Sleep(vmtest.GrantDelay)
	unfreeze()
	vmtest.Equal(t, "the exit code after a late grant", exitCode(), 0)

	s.apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: full}, spec: {hard: {requests.memory: 1Mi}}}`)
	s.kubectl("wait", "--for=jsonpath={.status.used}", "resourcequota/full")
	s.bellows("autoscale", "vm", "--memory", "256Mi:3Gi")
	s.await("the runner to have the new bounds", func() bool {
		return strings.Contains(s.bellows("explain", "vm"), "to 3Gi")
	})
	allocate("2000M")
	vmtest.Equal(t, "the exit code after a refusal", exitCode(), 137)
	vmtest.Equal(t, "the guest's answer", s.sh("vm", "grep oom_kill /proc/vmstat"), "oom_kill 1")
}
