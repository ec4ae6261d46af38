package vm_test

import (
	"os"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestTheProgramIsProcess1(t *testing.T) {
	h := vmtest.New(t)
	h.Do("run", h.Image(vmtest.Busybox), "-d", "--name", "vm", "--", "sh", "-c", "[ $$ = 1 ] || exit 100; exec sleep 999")
	h.Await("a command to see it as process 1", func() bool { return h.Sh("vm", "cat /proc/1/comm") == "sleep" })

	// Postgres would take such a child's death for a crash of its own.
	orphan := h.Sh("vm", "sleep 888 >/dev/null 2>&1 & echo $!")
	if parent := h.Sh("vm", "awk '/^PPid/ { print $2 }' /proc/"+orphan+"/status; kill "+orphan); parent == "1" {
		t.Error("what a command left running has become a child of the program")
	}
	h.Await("it to be reaped", func() bool {
		return h.Try("", "exec", "vm", "--", "test", "-e", "/proc/"+orphan).Code == 1
	})

	// The kernel keeps a signal from a process 1 that has no handler for it.
	h.Do("stop", "vm")
	if c := vmtest.Condition(h.VM("vm"), v1.ConditionAvailable); strings.Contains(c.Message, "grace period") {
		t.Errorf("the stop signal did not end it: %s", c.Message)
	}
}

func TestAProgramGetsMemoryToShutDownAndEndsByItsOwnSignal(t *testing.T) {
	h := vmtest.New(t)
	// It resets its handler first, and at last raises the signal again, as Node.js does.
	const script = `trap 'trap - TERM; dd if=/dev/zero of=/dev/null iflag=fullblock bs=300M count=1 2>/dev/null;
			echo saved $?; kill -TERM $$' TERM
		echo ready; while :; do sleep 0.2; done`
	h.Do("run", h.Image(vmtest.Busybox), "-d", "--name", "vm", "--autoscale", "--memory", "256Mi:2Gi",
		"--", "sh", "-c", script)
	h.AwaitLog("vm", "ready")
	vmtest.Equal(t, "what stop says", h.Do("stop", "vm"), "vm: the VM was stopped")
	vmtest.Equal(t, "output", h.Do("logs", "vm"), "ready\nsaved 0")
}

func TestAGuestThatHaltsEnds(t *testing.T) {
	h := vmtest.New(t)
	// With commands the program has no namespace, and it is the kernel itself that halts.
	h.Check(os.WriteFile(h.Home+"/spec.yaml",
		[]byte("commands: [{name: idle, user: root, sysvInitAction: respawn, shell: sleep 9999}]"), 0o600))
	source := vmtest.Must(fixture.BusyboxImage(h.Ctx))(t)
	vmtest.Must(host.Output(h.Command(h.Ctx, "vm-builder", "--no-docker", "--src", source, "--dst", "commands",
		"--spec", h.Home+"/spec.yaml")))(t)
	for _, image := range []string{h.Image(vmtest.Busybox), "commands"} {
		got := h.Try("", "run", image, "--", "sh", "-c", "halt -f; sleep 9999")
		h.WantFailure(got, 1, "the guest halted")
		vmtest.Equal(t, "reason", vmtest.Condition(h.VM(image), v1.ConditionAvailable).Reason, "GuestHalted")
	}
}

func TestAReadinessProbeIsNoLoad(t *testing.T) {
	h := vmtest.New(t)
	manifest := `
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: vm}
spec:
  guest:
    cpus: {min: 0.25, use: 0.25, max: 2}
    rootDisk: {image: ` + h.Image(vmtest.Busybox) + `}
    command: [sh, -c, "touch /probes; tail -f /probes"]
    readinessProbe:
      exec: {command: [sh, -c, "timeout 2 sh -c 'while :; do :; done'; echo probed >>/probes"]}
      periodSeconds: 1
      timeoutSeconds: 60
`
	h.DoManifest(manifest, "run", "-d")
	probes := func() int { return strings.Count(h.Do("logs", "vm"), "probed") }
	// Starting the workload is load, so autoscaling begins after that.
	h.Await("the first probe", func() bool { return probes() > 0 })
	h.DoManifest(manifest+"  autoscaling: {startupBoost: {duration: 0s}}\n", "update", "vm")
	before := probes()
	h.Await("three more probes", func() bool { return probes() >= before+3 })
	if e := h.Explain(); len(e.Decisions) > 0 || e.Load == nil {
		t.Errorf("the load is %+v, and the VM has decided %+v", e.Load, e.Decisions)
	}
}
