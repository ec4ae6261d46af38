//go:build kvm

package kvm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
)

func TestLifecycle(t *testing.T) {
	onEachKernel(t, func(h *vmtest.Host) { runTunedLifecycle(h, hostQEMU(h)) })
}

func TestRootLifecycleOnTheOldestAndTheNewestQEMU(t *testing.T) {
	t.Parallel()
	for _, build := range []fixture.QEMU{fixture.QEMU7, fixture.NewestQEMU} {
		t.Run(build.Name, func(t *testing.T) {
			runTunedLifecycle(vmtest.New(t, tuned), filepath.Join(vmtest.Kit, build.Name, "qemu-system-x86_64"))
		})
	}
}

// runTunedLifecycle checks at each step of a VM's lifecycle that the guest and QEMU report all of the tuning.
func runTunedLifecycle(h *vmtest.Host, binary string) {
	qemu := h.UseStrictQEMU(binary)
	h.RunRecorder(vmtest.LifecycleFlags...)
	wantKVM(h)
	wantParts(h.T, "the guest's log", h.Sh("vm", "dmesg | grep -i kvm"),
		"PV spinlocks enabled", "setup PV IPIs", "pv remote TLB flush", "setup PV sched yield")
	vmtest.Lifecycle(h, func() {
		wantKVM(h)
		wantTunedGuest(h)
		wantTunedQEMU(h, qemu, h.CurrentQEMU("vm"))
	})
}

func wantTunedGuest(h *vmtest.Host) {
	h.T.Helper()
	const report = `cd /sys
		echo clock $(cat devices/system/clocksource/clocksource0/current_clocksource)
		echo root disk $(ls block/vda/mq), volume $(ls block/vdb/mq)
		echo eth0 $(ls class/net/eth0/queues), eth1 $(ls class/net/eth1/queues).
		grep HYP: /proc/interrupts`
	wantParts(h.T, "the guest's report", h.Sh("vm", report),
		"clock kvm-clock", "root disk 0 1 2 3, volume 0 1 2 3", "eth0 rx-0 rx-1 tx-0 tx-1, eth1 rx-0 rx-1 tx-0 tx-1.",
		// The interrupt by which the host says that a page has come.
		"Hypervisor callback interrupts")
}

func wantTunedQEMU(h *vmtest.Host, qemu vmtest.StrictQEMU, p vmtest.Process) {
	t := h.T
	t.Helper()
	human := func(command string) string {
		return qemu.Query(p, "human-monitor-command", map[string]any{"command-line": command})
	}
	machine := h.VM("vm").Status.Machine
	if machine.CPU == nil || !regexp.MustCompile(`-v[0-9]+$`).MatchString(machine.CPU.Model) ||
		strings.HasPrefix(machine.CPU.Model, "qemu64") {
		t.Fatalf("the VM has no named, versioned CPU model: %+v", machine.CPU)
	}
	// This vCPU was added to a running machine.
	for property, want := range map[string]string{
		"type": `"` + machine.CPU.Model + `-x86_64-cpu"`, "vendor": `"` + machine.CPU.Vendor + `"`,
		"tsc-frequency": fmt.Sprint(machine.CPU.TSCKHz, "000"), "kvm-asyncpf-int": "true",
	} {
		vmtest.Equal(t, "vCPU 1's "+property,
			qemu.Query(p, "qom-get", map[string]any{"path": "cpu1", "property": property}), want)
	}

	devices := regexp.MustCompile(`"path":"([^"]*)"`).FindAllStringSubmatch(qemu.Query(p, "x-query-virtio", nil), -1)
	var inIOThread, inVhost int
	for _, device := range devices {
		status := qemu.Query(p, "x-query-virtio-status", map[string]any{"path": device[1]})
		inVhost += strings.Count(status, `"vhost-started":true`)
		if strings.Contains(status, `"name":"virtio-blk"`) {
			inIOThread += strings.Count(qemu.Query(p, "qom-get", map[string]any{"path": device[1], "property": "iothread"}),
				"/objects/io")
		}
	}
	vmtest.Equal(t, "disks in the iothread", inIOThread, 2)
	vmtest.Equal(t, "interfaces that vhost-net carries", inVhost, 2)
	vmtest.Equal(t, "disks with direct I/O", strings.Count(qemu.Query(p, "query-block", nil), `"direct":true`), 2)
	wantParts(t, "QEMU's mappings", string(vmtest.Must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.PID)))(t)), "[aio]")
	if !strings.HasPrefix(machine.QEMUVersion, "7.") {
		wantParts(t, "QEMU's memory", human("info mtree"), "memslot-0")
	}
	limits := string(vmtest.Must(os.ReadFile(fmt.Sprintf("/proc/%d/limits", p.PID)))(t))
	files := regexp.MustCompile(`open files +(\S+) +(\S+)`).FindStringSubmatch(limits)
	vmtest.Equal(t, "QEMU's soft limit on descriptors", files[1], files[2])
}
