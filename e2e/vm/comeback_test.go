package vm_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestVMComesBackUntilItIsStopped(t *testing.T) {
	h := vmtest.New(t)
	usual := h.Env
	key := filepath.Join(h.Home, "chosen.key")
	h.Env = append(slices.Clone(usual), "BELLOWS_SLEEP_KEY="+key)
	h.Do("run", h.Image(vmtest.Busybox), "--name", "vm", "-d", "--memory", "128Mi", "--restart", "Always",
		"-p", "0:80", "--", "sh", "-c", "trap 'echo bye; exit' TERM; httpd -h /etc; sleep 99999 & wait")
	h.Env = usual
	wantParts(t, h.Do("get", "vm"), "At host boot:  started\n")

	h.Kill(h.Supervisor("vm"))
	h.Do("wait", "vm", "--for", "running")
	status := h.VM("vm").Status
	vmtest.Equal(t, "restarts", status.RestartCount, 1)
	vmtest.Equal(t, "the cause", status.LastRestartCause, "the VM's supervisor was killed")

	boot := h.Sh("vm", vmtest.BootID)
	vmtest.Equal(t, "the shutdown", h.Do("host", "stop", "--suspend"), "vm: suspended")
	wantNoProcess(h)
	vmtest.Must(os.Stat(key))(t)
	vmtest.Equal(t, "the boot", h.Do("host", "start"), "vm: starting")
	h.Await("the VM to be resumed", func() bool { return h.VM("vm").Status.Phase == v1.Running })

	// One that was asleep stays so, whatever the setting.
	h.Do("suspend", "vm")
	vmtest.Equal(t, "the shutdown", h.Do("host", "stop"), "vm: suspended")
	h.Do("host", "start")
	h.Do("wait", "vm")
	vmtest.Equal(t, "the phase", h.VM("vm").Status.Phase, v1.Sleeping)
	conn := vmtest.Must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", vmtest.Must(h.Port(h.Ctx, "vm", 80))(t))))(t)
	defer conn.Close()
	h.Await("the call to wake it", func() bool { return h.VM("vm").Status.Phase == v1.Running })
	vmtest.Equal(t, "the guest's boot", h.Sh("vm", vmtest.BootID), boot)

	// The stop is recorded, but the supervisor never hears of it.
	supervisor := h.Supervisor("vm")
	h.Signal(supervisor, syscall.SIGSTOP)
	defer syscall.Kill(supervisor.PID, syscall.SIGCONT) //nolint:errcheck // Only a failure leaves it there.
	stop := h.Begin("", "stop", "--force", "vm")
	h.Await("the stop to be recorded", func() bool {
		info, err := os.Stat(filepath.Join(h.Home, "vms", "vm", "intent.json"))
		return err == nil && info.Size() == 0
	})
	h.Kill(supervisor)
	vmtest.Equal(t, "the exit code of stop", stop.Wait().Code, 0)
	vmtest.Equal(t, "the boot", h.Do("host", "start"), "")
	wantNoProcess(h)
	wantParts(t, h.Do("get", "vm"), "At host boot:  not started")
	vmtest.Equal(t, "restarts", h.VM("vm").Status.RestartCount, 1)
}
