//go:build kvm

package kvm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestVCPUHotplugAndFractionalCPULimit(t *testing.T) {
	onEachKernel(t, func(h *vmtest.Host) {
		qemu := h.UseStrictQEMU(hostQEMU(h))
		runIdle(h, "--cpus", "0.25:1:4", "--memory", "256Mi")
		process := h.QEMU("vm", 1)
		threads := func() []string {
			return regexp.MustCompile(`"thread-id":[1-9][0-9]*`).FindAllString(qemu.Query(process, "query-cpus-fast", nil), -1)
		}
		scale := func(vcpus int) {
			h.T.Helper()
			h.Do("scale", "vm", "--cpus", strconv.Itoa(vcpus))
			vmtest.Equal(h.T, "vCPUs in QEMU", len(threads()), vcpus)
		}
		for range 20 {
			scale(2)
			scale(1)
		}
		vmtest.Equal(h.T, "vCPUs that the guest knows", h.Sh("vm", "cat /sys/devices/system/cpu/present"), "0")

		// Each removal is overtaken by a request for more, which must end with what it asked for.
		scale(4)
		for range 5 {
			h.Do("scale", "vm", "--cpus", "1", "--wait=false")
			scale(4)
			vmtest.Equal(h.T, "nproc", h.Sh("vm", "nproc"), "4")
		}
		scale(2)
		group := quotaGroup(h)
		vmtest.Equal(h.T, "the quota of a VM that may use all its vCPUs", read(h, group, "cpu.max"), "max 20000")

		h.Do("scale", "vm", "--cpus", "0.25")
		wantQuarterOfACore(h, group, strings.TrimPrefix(threads()[0], `"thread-id":`))
		h.Do("rm", "--force", "vm")
		h.Await("the VM's scope to go", func() bool {
			_, err := os.Stat(filepath.Dir(group))
			return err != nil
		})
	})
}

func quotaGroup(h *vmtest.Host) string {
	h.T.Helper()
	if c := vmtest.Condition(h.VM("vm"), v1.ConditionCPULimitNotEnforced); c.Reason != "" {
		h.T.Fatal(c.Message)
	}
	return read(h, h.RunnerDir("vm", 1), "cgroup")
}

func read(h *vmtest.Host, path ...string) string {
	h.T.Helper()
	return strings.TrimSpace(string(vmtest.Must(os.ReadFile(filepath.Join(path...)))(h.T)))
}

// wantQuarterOfACore measures a spinning guest by its thread's clock on the host. A busy host
// could only lower its share, and would then not throttle it.
func wantQuarterOfACore(h *vmtest.Host, group, thread string) {
	h.T.Helper()
	sample := func() (ran time.Duration, throttled int) {
		_, stat, _ := strings.Cut(read(h, group, "cpu.stat"), "nr_throttled")
		vmtest.Must(fmt.Sscan(read(h, "/proc", thread, "schedstat")+" ", &ran))(h.T)
		vmtest.Must(fmt.Sscan(stat, &throttled))(h.T)
		return ran, throttled
	}
	h.Sh("vm", "while :; do :; done >/dev/null 2>&1 &")
	began := time.Now()
	ranBefore, throttledBefore := sample()
	var ran time.Duration
	h.Await("a busy guest to be throttled", func() bool {
		now, throttled := sample()
		ran = now - ranBefore
		return throttled > throttledBefore+200
	})
	share := ran.Seconds() / time.Since(began).Seconds()
	h.T.Logf("a busy guest with 0.25 CPUs used %.3f", share)
	if share > 0.27 {
		h.T.Error("that is more than its quota")
	}
}

func TestAutoscaling(t *testing.T) {
	onEachKernel(t, func(h *vmtest.Host) {
		h.RunAutoscaled(vmtest.Busybox, "sleep", "99999")
		wantKVM(h)
		cpus := func() v1.CPU { return h.VM("vm").Status.CPUs }
		// This is more than the VM has.
		h.Sh("vm", vmtest.GuestLoad+" touch 640")
		h.Sh("vm", "for i in 1 2; do (until [ -e /enough ]; do :; done) >/dev/null 2>&1 & done")
		h.Await("a second vCPU", func() bool { return cpus().Milli().VCPUs() == 2 })
		h.Sh("vm", "touch /enough")
		h.AwaitMemory(512 * units.MiB)
		h.Await("the second vCPU to be removed", func() bool { return h.VM("vm").Status.Resources.CPU.Plugged == 1 })
		vmtest.Equal(h.T, "OOM kills", h.VM("vm").Status.OOMKills, 0)
	})
}
