package vm_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const containerManifest = `
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: app}
spec:
  guest:
    cpus: {min: 1, use: 2, max: 3}
    memorySlotSize: 256Mi
    memorySlots: {min: 1, use: 3, max: 4}
    rootDisk: {image: custom, size: 20Gi}
    settings: {sysctl: [vm.swappiness = 7]}
    appendKernelCmdline: bellows.test=a,b
    env:
      - {name: GREETING, value: "$(reboot) 'ü'\n\"x\", y"}
    args:
      - |
        trap 'echo stopped by USR1; echo kept >note; exit 0' USR1
        id; pwd; hostname; nproc
        echo "$HOME $FROM_IMAGE $GREETING"
        echo reopened >/dev/stderr
        cat note 2>/dev/null
        (sleep 0.1 &)
        echo ready
        sleep 9999 & wait
`

func TestWorkloadHasAContainersSemantics(t *testing.T) {
	h := vmtest.New(t, vmtest.DebianKernel)
	source := vmtest.Must(fixture.BusyboxImage(h.Ctx))(t)
	vmtest.Must(h.Command(h.Ctx, "vm-builder", "--no-docker", "--src", source, "--dst",
		"custom", "--entrypoint", `["sh","-c"]`,
		"--user", "app", "--workdir", "/home/app", "--stop-signal", "SIGUSR1", "--env", "FROM_IMAGE=yes", "--env",
		"GREETING=lost").Output())(t)
	vmtest.Equal(t, "run", withoutEmulationWarning(h.Try(containerManifest, "run", "-f", "-", "-d")),
		vmtest.Outcome{Stdout: "app: running with 2 CPUs and 768Mi\n"})

	h.AwaitLog("app", "ready")
	const firstBoot = "uid=1000(app) gid=1000(app) groups=1000(app),2000(extra)\n/home/app\napp\n2\n/home/app " +
		"yes $(reboot) 'ü'\n\"x\", y\nreopened\n"
	vmtest.Equal(t, "output", h.Do("logs", "app"), firstBoot+"ready")
	vm := h.VM("app")
	vmtest.Equal(t, "conditions", len(vm.Status.Conditions), 1)
	vmtest.Equal(t, "Available", vmtest.Condition(vm, v1.ConditionAvailable).Status, "True")
	vmtest.Equal(t, "sysctl", h.Sh("app", "cat /proc/sys/vm/swappiness"), "7")
	vmtest.Equal(t, "kernel argument", h.Sh("app", "grep -o 'bellows.test.*' /proc/cmdline"), "bellows.test=a,b")
	vmtest.Equal(t, "cgroup", h.Sh("app", "cat /proc/self/cgroup"), "0::/workload/run-1")
	wantDisk := func(gib int) {
		if kib := vmtest.Must(strconv.Atoi(h.Sh("app", "df -k / | awk 'END {print $2}'")))(t); kib < gib<<20 {
			t.Errorf("the root file system has %d KiB, want at least %d GiB", kib, gib)
		}
	}
	wantDisk(19)
	h.Await("the orphan to be reaped", func() bool { return h.Sh("app", "ps -o comm | grep -c '^sleep'") == "1" })

	h.Do("stop", "app")
	wantNoProcess(h)
	vmtest.Equal(t, "phase", h.VM("app").Status.Phase, v1.Succeeded)
	wantUnmounted(t, filepath.Join(h.RunnerDir("app", 1), "root.qcow2"))

	h.Do("scale", "app", "--cpus", "1")
	h.WantFailure(h.Try("", "start", "app", "--disk-size", "1Gi"), 1, "cannot shrink", "20Gi")
	h.WantFailure(h.Try("", "start", "app", "--disk-size", "30"), 2, "needs a unit")
	h.Do("start", "app", "--disk-size", "30Gi", "-p", "0:80")
	vmtest.Must(h.Port(h.Ctx, "app", 80))(t)
	wantDisk(29)
	h.AwaitLog("app", "kept\nready")
	vmtest.Equal(t, "output", h.Do("logs", "app"),
		firstBoot+"ready\nstopped by USR1\n"+strings.Replace(firstBoot, "\n2\n", "\n1\n", 1)+"kept\nready")

	h.WantFailure(h.Try("", "rm", "app"), 1, "is running", "--force")
	h.WantFailure(h.Try(containerManifest, "run", "-f", "-"), 1, `a VM named "app" exists`)
	h.Do("rm", "--force", "app")
	wantNothingLeft(h)
}

// wantUnmounted reads the superblock's flag that says that the journal must be replayed.
func wantUnmounted(t *testing.T, disk string) {
	t.Helper()
	head := filepath.Join(t.TempDir(), "head")
	vmtest.Must(exec.Command("qemu-img", "dd", "-f", "qcow2", "-O", "raw", "bs=4096", "count=1", "if="+disk, "of="+head).
		Output())(t)
	const magic, incompatibleFeatures, needsRecovery = 0x38, 0x60, 0x4
	superblock := vmtest.Must(os.ReadFile(head))(t)[1024:]
	vmtest.Equal(t, "ext4's magic number", string(superblock[magic:magic+2]), "\x53\xef")
	vmtest.Equal(t, "needs_recovery", superblock[incompatibleFeatures]&needsRecovery, 0)
}

func TestForegroundRunConvertsTheImageAndPassesOnOutputAndExitCode(t *testing.T) {
	h := vmtest.New(t)
	source := vmtest.Must(fixture.BusyboxImage(h.Ctx))(t)
	// More output than the agent can hold, and then an immediate exit.
	got := h.Try("", "run", source, "--name", "job", "--", "sh", "-c", "seq 100000 >/n; cat /n /n /n /n; exit 42")
	vmtest.Equal(t, "exit code", got.Code, 42)
	var want strings.Builder
	for i := range 400_000 {
		fmt.Fprintln(&want, i%100_000+1)
	}
	if got.Stdout != want.String() {
		t.Errorf("the output has %d bytes, want %d; stderr: %s", len(got.Stdout), want.Len(), got.Stderr)
	}
	status := h.VM("job").Status
	vmtest.Equal(t, "phase", status.Phase, v1.Failed)
	vmtest.Equal(t, "status.exitCode", *status.ExitCode, 42)
	wantNoProcess(h)
}

func TestCtrlCStopsAForegroundVMAndTheGracePeriodEnds(t *testing.T) {
	h := vmtest.New(t)
	run := h.Begin(`
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: stubborn}
spec:
  terminationGracePeriodSeconds: 1
  guest:
    rootDisk: {image: `+h.Image(vmtest.Busybox)+`}
    command: [sh, -c, "trap '' TERM; echo ready; sleep 9999"]
`, "run", "-f", "-", "--rm")
	h.AwaitLog("stubborn", "ready")
	h.Check(run.Process.Signal(os.Interrupt))
	got := run.Wait()
	vmtest.Equal(t, "output", got.Stdout, "ready\n")
	vmtest.Equal(t, "exit code", got.Code, 137)
	wantNothingLeft(h)
}

func TestRestartAlways(t *testing.T) {
	h := vmtest.New(t)
	script := `echo run >>/runs; sync; sleep 8888 & [ $(wc -l </runs) -ge 3 ] || exit 1;
		echo "steady $(wc -l </runs)"; wait`
	h.Do("run", h.Image(vmtest.Busybox), "-d", "--restart", "Always", "--", "sh", "-c", script)
	h.AwaitLog("busybox", "steady 3")
	h.Await("two restarts in status", func() bool { return h.VM("busybox").Status.WorkloadRestartCount == 2 })
	vmtest.Equal(t, "reboots", h.VM("busybox").Status.RestartCount, 0)
	h.Await("only the last run's child to be there", func() bool {
		return h.Sh("busybox", "ps -o args | grep -c '^sleep 8888' || true") == "1"
	})

	h.Kill(h.QEMU("busybox", 1))
	h.AwaitLog("busybox", "steady 4")
	status := h.VM("busybox").Status
	vmtest.Equal(t, "reboots", status.RestartCount, 1)
	vmtest.Equal(t, "cause", status.LastRestartCause, "QEMU ended (signal: killed)")
}

func TestRestartOnFailureBootsAgainUntilSuccess(t *testing.T) {
	h := vmtest.New(t)
	got := h.Try("", "run", h.Image(vmtest.Busybox), "--restart", "OnFailure", "--", "sh",
		"-c", "[ -e /tried ] && echo second && exit; touch /tried; echo first; exit 3")
	vmtest.Equal(t, "output", got.Stdout, "first\nsecond\n")
	vmtest.Equal(t, "exit code", got.Code, 0)
	status := h.VM("busybox").Status
	vmtest.Equal(t, "phase", status.Phase, v1.Succeeded)
	vmtest.Equal(t, "reboots", status.RestartCount, 1)
}

func TestKilledSupervisorTakesTheVMWithItAndTheDiskIsKept(t *testing.T) {
	h := vmtest.New(t)
	runIdle(h)
	h.Do("migrate", "busybox")
	h.Sh("busybox", "echo kept >/file; sync")
	h.Kill(h.Supervisor("busybox"))
	wantNoProcess(h)
	vm := h.VM("busybox")
	vmtest.Equal(t, "phase", vm.Status.Phase, v1.Failed)
	vmtest.Equal(t, "reason", vmtest.Condition(vm, v1.ConditionAvailable).Reason, "RunnerLost")
	h.WantFailure(h.Try("", "exec", "busybox", "--", "true"), 1, "is not running", "supervisor was killed")
	h.Do("start", "busybox")
	vmtest.Equal(t, "the file", h.Sh("busybox", "cat /file"), "kept")
}
