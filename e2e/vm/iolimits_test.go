package vm_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// wantAtMost fails if some work got more done than a limit allows in the time that it took, beyond a burst.
func wantAtMost(h *vmtest.Host, what string, amount, perSecond, burst float64, work func()) {
	h.T.Helper()
	began := time.Now()
	work()
	if took := time.Since(began); amount > perSecond*took.Seconds()+burst {
		h.T.Errorf("%s: %.0f in %s, with a limit of %.0f a second", what, amount, took, perSecond)
	}
}

// onBothDisks writes so many blocks to each of two disks at once.
func onBothDisks(h *vmtest.Host, blocks int, size string) func() {
	return func() {
		h.Sh("busybox", fmt.Sprintf("w() { dd if=/dev/zero of=$1 bs=%s count=%d oflag=direct; "+
			"}; w /file & w /data/file && wait $!", size, blocks))
	}
}

// exchange sends a command and then so many bytes to the guest's shell, and reads its output to the end.
func exchange(h *vmtest.Host, command string, send int) string {
	conn := vmtest.Must(net.Dial("tcp4", fmt.Sprint("127.0.0.1:", vmtest.Must(h.Port(h.Ctx, "busybox", 7))(h.T))))(h.T)
	defer conn.Close()
	h.Check(conn.SetDeadline(time.Now().Add(vmtest.AwaitTimeout)))
	vmtest.Must(fmt.Fprint(conn, command, "\n", strings.Repeat("x", send)))(h.T)
	return string(vmtest.Must(io.ReadAll(conn))(h.T))
}

func TestIOLimitsHoldWhateverHappensToTheVM(t *testing.T) {
	vmtest.OnEachQEMU(t, func(h *vmtest.Host) {
		const ki, mi = 1 << 10, 1 << 20
		t := h.T
		h.Do("run", h.Image(vmtest.Busybox), "-d", "--memory", "128Mi", "-v", "data:/data", "-p", "0:7", "--disk-iops",
			"200", "--egress-bandwidth", "1Mi",
			"--", "sh", "-c", `echo 'read command; eval "$command"' >/serve; exec nc -ll -p 7 -e sh /serve`)
		wantLimited := func(when string) {
			t.Helper()
			h.Await("the server", func() bool { return strings.Contains(h.Sh("busybox", "netstat -ltn"), ":7 ") })
			wantAtMost(h, "writes "+when, 200, 200, 25, onBothDisks(h, 100, "4k"))
			wantAtMost(h, "bytes sent "+when, mi, mi, 192*ki, func() {
				vmtest.Equal(t, "bytes", len(exchange(h, "head -c 1048576 /dev/zero", 0)), mi)
			})
			if got := h.Do("get", "busybox"); !strings.Contains(got, "disks 200 IOPS, egress 1MiB/s") {
				t.Errorf("%s, get says %s", when, got)
			}
		}
		wantLimited("from the start")
		h.Do("migrate", "busybox")
		wantLimited("after a migration")
		h.Do("suspend", "busybox")
		h.Do("resume", "busybox")
		wantLimited("after a sleep")
		h.Do("stop", "busybox")
		h.Do("start", "busybox")
		wantLimited("after a boot")

		output := h.Do("limit", "busybox", "--disk-iops", "0", "--egress-bandwidth", "0", "--disk-bandwidth", "32Mi",
			"--ingress-bandwidth", "1Mi")
		vmtest.Equal(t, "what limit says", output, "busybox: disks 32MiB/s, ingress 1MiB/s")
		wantAtMost(h, "bytes written", 64*mi, 32*mi, 6*mi, onBothDisks(h, 32, "1M"))
		wantAtMost(h, "bytes received", mi, mi, 192*ki, func() {
			vmtest.Equal(t, "bytes", exchange(h, "head -c 1048576 | wc -c", mi), "1048576\n")
		})

		// At these rates, the disk alone would take minutes more than a migration is given here.
		h.Do("limit", "busybox", "--disk-bandwidth", "128Ki", "--ingress-bandwidth", "128Ki", "--egress-bandwidth", "128Ki")
		h.Do("migrate", "busybox", "--timeout", "2m")
		h.WantFailure(h.Try("", "limit", "busybox", "--disk-bandwidth", "100"), 1, "diskBandwidth", "bytes a second")
		h.Do("suspend", "busybox")
		h.Do("limit", "busybox", "--disk-bandwidth", "0", "--ingress-bandwidth", "0", "--egress-bandwidth", "0")
		vm := h.VM("busybox")
		vmtest.Equal(t, "phase and limits", fmt.Sprint(vm.Status.Phase, vm.Spec.IOLimits, vm.Status.IOLimits),
			fmt.Sprint(v1.Sleeping, nil, nil))
		vmtest.Equal(t, "the answer without limits", exchange(h, "echo hello", 0), "hello\n")
		queues := vmtest.Must(host.Output(inNamespace(h, h.Runner("busybox", 3).PID, "tc", "qdisc")))(t)
		vmtest.Equal(t, "a token bucket is left", strings.Contains(queues, "tbf"), false)
	})
}
