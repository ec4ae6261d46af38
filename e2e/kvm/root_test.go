//go:build kvm

package kvm_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/subprocess"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// wrapQEMU has the host run a script in place of QEMU. The script finds QEMU in $qemu, and may
// keep files in its own directory, which is returned.
func wrapQEMU(h *vmtest.Host, script string) (dir string) {
	dir = vmtest.Must(os.MkdirTemp("", "bellows-qemu-"))(h.T)
	h.T.Cleanup(func() { os.RemoveAll(dir) })
	h.Check(os.Chmod(dir, 0o755))
	path := filepath.Join(dir, "qemu")
	h.Check(os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\nqemu='%s'\n%s\n", hostQEMU(h), script), 0o755))
	h.Env = append(h.Env, "BELLOWS_QEMU="+path)
	return dir
}

func TestRootVMFailsWhenKVMStopsItsGuest(t *testing.T) {
	h := vmtest.New(t, tuned)
	dir := wrapQEMU(h, `exec "$qemu" "$@" -bios "${0%/*}/bios"`)
	// This firmware writes to its own ROM with fstp, an instruction that KVM cannot emulate.
	bios := make([]byte, 64<<10)
	copy(bios[len(bios)-16:], []byte{0x2e, 0xd9, 0x1e, 0x00, 0x00})
	h.Check(os.WriteFile(filepath.Join(dir, "bios"), bios, 0o644))
	h.WantFailure(h.Try("", "run", h.Image(vmtest.Busybox), "-d"), 1, "KVM stopped the guest", "KVM internal error")
}

// withOwnKVMDevice runs the host's commands where /dev/kvm is a node of their own, at the returned path.
func withOwnKVMDevice(h *vmtest.Host) (node string) {
	dir := vmtest.Must(os.MkdirTemp("/dev", "bellows-test-"))(h.T)
	h.T.Cleanup(func() {
		h.Wrapper = nil
		os.RemoveAll(dir)
	})
	node = filepath.Join(dir, "kvm")
	vmtest.Must(subprocess.Run(h.Ctx, "cp", "--archive", "/dev/kvm", node))(h.T)
	h.Wrapper = []string{"unshare", "--mount", "sh", "-ec", `mount --bind "$0" /dev/kvm; exec "$@"`, node}
	return node
}

func TestRootUnusableKVMIsReportedAndKeepsTheSnapshot(t *testing.T) {
	h := vmtest.New(t, tuned)
	device := withOwnKVMDevice(h)
	runIdle(h, "--memory", "128Mi")
	boot := h.Sh("vm", vmtest.BootID)
	wantParts(t, "doctor's report", h.Do("doctor"), "QEMU starts with KVM", "vhost-net accelerates",
		"fractional CPU limits can be enforced")
	h.Do("suspend", "vm")

	h.Check(os.Chmod(device, 0o600))
	wantParts(t, "doctor's report", h.Do("doctor"), "VMs will be emulated", "not readable and writable by its group")
	h.Do("resume", "vm", "--wait=false")
	failure := func() metav1.Condition { return vmtest.Condition(h.VM("vm"), v1.ConditionSleepFailed) }
	h.Await("status to say why", func() bool { return failure().Reason != "" })
	vmtest.Equal(t, "the reason", failure().Reason, runnerapi.ReasonNotWoken)
	wantParts(t, "the message", failure().Message, "keeps its snapshot", "Permission denied")

	h.Check(os.Chmod(device, 0o660))
	vmtest.Equal(t, "the boot", h.Sh("vm", vmtest.BootID), boot)
	wantKVM(h)
}

// Whatever the unit's settings, stopping it shuts the guest down in order.
func TestRootQEMUStaysInItsService(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings []string
		// stops is whether the unit has an ExecStop=, and lacks what status should ask for.
		stops           bool
		subgroup, lacks string
	}{
		"undelegated": {lacks: "Delegate=cpu"},
		"no ExecStop": {settings: []string{"-pDelegate=cpu", "-pDelegateSubgroup=vm"}, subgroup: "/vm", lacks: "ExecStop="},
		"no subgroup": {settings: []string{"-pDelegate=cpu"}, stops: true, lacks: "DelegateSubgroup=vm"},
		"complete":    {settings: []string{"-pDelegate=cpu", "-pDelegateSubgroup=vm"}, stops: true, subgroup: "/vm"},
	} {
		t.Run(name, func(t *testing.T) {
			h := vmtest.New(t, tuned)
			unit, bellows := filepath.Base(h.Home)+".service", filepath.Join(h.Bin, "bellows")
			t.Cleanup(func() { _, _ = subprocess.Run(context.Background(), "systemctl", "stop", unit) })
			if c.stops {
				c.settings = append(c.settings, "-pExecStop="+bellows+" stop vm")
			}
			vmtest.Must(subprocess.Run(h.Ctx, "systemd-run", slices.Concat(c.settings, []string{
				"--unit", unit, "--collect", "--service-type=oneshot", "--remain-after-exit",
				"-pMemoryMax=1G", "-E", "BELLOWS_HOME=" + h.Home, "-E", "BELLOWS_CACHE", "-E", "HOME", "-E", tuned,
				bellows, "run", h.Image(
					vmtest.Busybox), "--name", "vm", "-d", "--cpus", "0.9", "--memory", "128Mi", "--", "sh", "-c", vmtest.SlowShutdown,
			})...))(t)
			wantKVM(h)
			vmtest.Equal(t, "QEMU's cgroup", read(h, "/proc", fmt.Sprint(h.QEMU("vm", 1).PID), "cgroup"),
				"0::/system.slice/"+unit+c.subgroup)
			if c.lacks != "" {
				wantParts(t, "the condition", vmtest.Condition(h.VM("vm"), v1.ConditionCPULimitNotEnforced).Message, unit, c.lacks)
			} else {
				vmtest.Equal(t, "the quota", read(h, quotaGroup(h), "cpu.max"), "18000 20000")
			}
			h.Await("the workload", func() bool { return h.Do("logs", "vm") != "" })
			vmtest.Must(subprocess.Run(h.Ctx, "systemctl", "stop", unit))(t)
			wantParts(t, "the log", h.Do("logs", "vm"), "bye")
			vmtest.Equal(t, "the reason", h.VM("vm").Status.Reason(),
				map[bool]string{true: runnerapi.ReasonStopped, false: v1.ReasonTerminated}[c.stops])
		})
	}
}

// Without bellows.service, the host's shutdown stops the VM's scope and QEMU's together.
func TestRootGuestOutlivesItsLoginAndIsShutDownInOrder(t *testing.T) {
	h := vmtest.New(t, tuned)
	login := filepath.Base(h.Home) + ".scope"
	h.Wrapper = []string{"systemd-run", "--quiet", "--scope", "--expand-environment=no",
		"-pSendSIGHUP=yes", "--unit", login}
	h.Do("run", h.Image(vmtest.Busybox), "--name", "vm", "-d", "--cpus", "0.9", "--memory", "128Mi",
		"--", "sh", "-c", vmtest.SlowShutdown)
	h.Wrapper = nil
	h.Await("the workload", func() bool { return h.Do("logs", "vm") != "" })
	_, _ = subprocess.Run(h.Ctx, "systemctl", "stop", login) // It may be gone, since it is empty.
	vmtest.Equal(t, "the phase", h.VM("vm").Status.Phase, v1.Running)
	own := filepath.Base(read(h, "/proc", fmt.Sprint(h.Supervisor("vm").PID), "cgroup"))
	vmtest.Must(subprocess.Run(h.Ctx, "systemctl", "stop", own, filepath.Base(filepath.Dir(quotaGroup(h)))))(t)
	wantParts(t, "the log", h.Do("logs", "vm"), "bye")
	vmtest.Equal(t, "the reason", h.VM("vm").Status.Reason(), v1.ReasonTerminated)
}

func TestRootClockIsKeptRight(t *testing.T) {
	h := vmtest.New(t, tuned)
	runIdle(h, "--memory", "128Mi")
	h.CopyGuestLoad("vm")
	h.Sh("vm", "date -s 2020-01-01")
	h.Await("the clock to be set", func() bool { return h.Sh("vm", "date +%Y") == fmt.Sprint(time.Now().UTC().Year()) })
	// The clock was set late by as long as that message took, and the correction adds to that.
	if gain := vmtest.Must(time.ParseDuration(h.Sh("vm", vmtest.GuestLoad+" lag 500")))(t); gain < 250*time.Millisecond ||
		gain >= time.Second {
		t.Errorf("a clock that is half a second behind is slewed by %s", gain)
	}
}

// The programs are replaced in place, as a package's upgrade does.
func TestRootVMsOfTheLastReleaseKeepTheirHardware(t *testing.T) {
	h := vmtest.New(t, tuned)
	current, installed := h.Bin, filepath.Join(h.Home, "bin")
	install := func(from string) {
		h.Check(os.MkdirAll(installed, 0o755))
		vmtest.Must(subprocess.Run(h.Ctx, "cp", "--recursive", "--remove-destination", from+"/.", installed))(t)
	}
	h.Bin = installed
	install(filepath.Join(vmtest.Kit, "release"))
	const identity = vmtest.BootID + `; grep -m3 -E 'model name|cpu family|^flags' /proc/cpuinfo; ls /sys/block/vda/mq`
	h.RunRecorder("--cpus", "1:2", "--memory", "192Mi:512Mi")
	h.Do("run", vmtest.Busybox, "--name", "suspended", "-d", "--memory", "128Mi", "--", "sleep", "99999")
	before, suspended := h.Sh("vm", identity), h.Sh("suspended", identity)
	h.Do("suspend", "suspended")
	h.Kill(h.Supervisor("suspended"))
	client := h.Connect()

	install(current)
	h.Do("resume", "suspended")
	vmtest.Equal(t, "the guest that slept", h.Sh("suspended", identity), suspended)
	h.Do("migrate", "vm")
	h.Do("scale", "vm", "--cpus", "2", "--memory", "512Mi")
	client.AwaitProgress()
	client.WantEveryLine()
	wantKVM(h)
	vmtest.Equal(t, "the guest that ran", h.Sh("vm", identity), before)
	wantParts(t, "its new QEMU's arguments", strings.Join(h.QEMU("vm", 2).Args, " "), "-machine pc-q35-7.2,",
		"-cpu qemu64,", "iothread")
}
