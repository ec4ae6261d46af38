//go:build e2e

package full_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/chaos"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// smallStorage has every command find a small file system at one of the home's directories. It
// returns the path at which this process does.
func smallStorage(h *vmtest.Host, name string) string {
	dir := filepath.Join(h.Home, name)
	h.Check(os.MkdirAll(dir, 0o700))
	holder := exec.Command("unshare", "--mount", "sh", "-ec",
		`mount -t tmpfs -o size=$1 small "$0"; echo; exec sleep infinity`, dir, fmt.Sprint(int64(chaos.StorageSize)))
	holder.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	mounted := vmtest.Must(holder.StdoutPipe())(h.T)
	h.Check(holder.Start())
	h.T.Cleanup(func() {
		_, _, h.Wrapper = holder.Process.Kill(), holder.Wait(), nil
	})
	vmtest.Must(bufio.NewReader(mounted).ReadString('\n'))(h.T)
	h.Wrapper = []string{"nsenter", "--mount", "--target", strconv.Itoa(holder.Process.Pid), "--"}
	return fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, dir)
}

func fill(h *vmtest.Host, ballast string) {
	if out, _ := exec.Command("dd", "if=/dev/zero", "of="+ballast, "bs=1M").
		CombinedOutput(); !strings.Contains(string(out), "No space") {
		h.T.Fatalf("dd: %s", out)
	}
}

func TestFullStoragePausesTheGuestWithoutIOErrors(t *testing.T) {
	vmtest.OnEachQEMU(t, func(h *vmtest.Host) {
		image, ballast := h.Image(vmtest.Busybox), smallStorage(h, "volumes")+"/ballast"
		h.Do("volume", "create", "data", "--size", "64Mi")
		h.Do("run", image, "--name", "vm", "-d", "--memory", "256Mi", "-v", "data:/data", "--", "sh", "-ec",
			"until test -e /tmp/go; do usleep 50000; done; seq 1000000 | dd of=/data/f conv=fsync; "+
				"echo written; exec sleep 9999")
		h.Do("exec", "vm", "--", "sync")
		fill(h, ballast)
		start := h.Begin("", "exec", "vm", "--", "touch", "/tmp/go")
		paused := func() bool {
			return strings.Contains(vmtest.Condition(h.VM("vm"), v1.ConditionDiskDegraded).Message, "until there is free space")
		}
		h.Await("the guest to be paused", paused)
		if message := vmtest.Condition(h.VM("vm"), v1.ConditionDiskDegraded).Message; strings.Contains(message, ";") {
			h.T.Errorf("full storage is reported in two ways: %s", message)
		}
		h.Do("migrate", "vm")
		start.Wait()
		h.Await("the guest to be paused on its new runner", paused)

		h.Check(os.Remove(ballast))
		h.AwaitLog("vm", "written")
		h.Await("the condition to go", func() bool {
			return vmtest.Condition(h.VM("vm"), v1.ConditionDiskDegraded).Message == ""
		})
		vmtest.Equal(h.T, "what is on the disk", h.Sh("vm",
			"echo 3 >/proc/sys/vm/drop_caches; seq 1000000 | cmp - /data/f; dmesg | grep -ci 'I/O error' || true"), "0")
	}, tuned)
}
