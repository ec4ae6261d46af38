package vm_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

func TestAStaleRunLeavesANewerVMOfItsName(t *testing.T) {
	h := vmtest.New(t)
	stale := h.Command(h.Ctx, "bellows", "run", h.Image(vmtest.Busybox), "--name", "vm", "--rm", "--memory", "128Mi",
		"--", "sh", "-c", "seq 99999; sleep 9999")
	output := vmtest.Must(stale.StdoutPipe())(t)
	h.Check(stale.Start())
	// That is more than a pipe holds, so run is stuck in writing it.
	h.AwaitLog("vm", "99999")
	forwarder := h.Command(h.Ctx, "bellows", "port-forward", "vm", ":7")
	forwarding := bufio.NewScanner(vmtest.Must(forwarder.StdoutPipe())(t))
	h.Check(forwarder.Start())
	address := vmtest.ReadUntil(t, forwarding, `127[\d.:]+`)
	h.Do("rm", "--force", "vm")
	runScript(h, vmtest.Busybox, "echo newer", "--name", "vm")

	printed := vmtest.Must(io.ReadAll(output))(t)
	_ = stale.Wait()
	vmtest.Equal(t, "the stale run's exit code", stale.ProcessState.ExitCode(), 1)
	vmtest.Equal(t, "it has printed the newer VM's output", strings.Contains(string(printed), "newer"), false)
	vmtest.Equal(t, "the newer VM's log", h.Do("logs", "vm"), "newer")
	conn, err := net.Dial("tcp", address)
	if err == nil {
		defer conn.Close()
	}
	_ = forwarder.Wait()
	vmtest.Equal(t, "the stale port-forward's exit code", forwarder.ProcessState.ExitCode(), 1)
}

func TestRunFailsIfItsOutputIsLost(t *testing.T) {
	h := vmtest.New(t)
	// run stops the VM and passes on a failing exit code, so the workload must exit with 0 when it is stopped.
	run := h.Command(h.Ctx, "bellows", "run", h.Image(vmtest.Busybox), "--rm", "--memory", "128Mi", "--",
		"sh", "-c", "trap 'exit 0' TERM; echo lost; sleep 9999 & wait")
	full := vmtest.Must(os.OpenFile("/dev/full", os.O_WRONLY, 0))(t)
	defer full.Close()
	var stderr strings.Builder
	run.Stdout, run.Stderr = full, &stderr
	_ = run.Run()
	h.WantFailure(vmtest.Outcome{Code: run.ProcessState.ExitCode(), Stderr: stderr.String()},
		1, "incomplete", "no space left")
	wantNothingLeft(h)
}

const updatable = `---
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: %s}
spec:
  guest:
    memorySlotSize: 128Mi
    memorySlots: {min: 1, use: 1, max: 2}
    rootDisk: {image: busybox}
    args: [sleep, "9999"]
    env: [{name: A, value: first}]
  disks: [{name: secret, mountPath: /secret, watch: true, secret: {secretName: secret}}]
`

func TestAManifestIsAppliedWhollyOrNotAtAll(t *testing.T) {
	h := vmtest.New(t)
	h.Image(vmtest.Busybox)
	manifest := func(secret string, oldNew ...string) string {
		return strings.NewReplacer(oldNew...).Replace(fmt.Sprintf(updatable, "vm")) + secretOf(secret)
	}
	broken := strings.Replace(fmt.Sprintf(updatable, "other"), "image: busybox",
		"image: absent, imagePullPolicy: Never", 1)
	h.WantFailure(h.Try(manifest("first")+broken, "run", "-d", "-f", "-"), 1, "absent")
	wantNothingLeft(h)

	h.DoManifest(manifest("first"), "run", "-d", "-p", "0:7")
	refused := h.Try(manifest("second", "use: 1", "use: 2", "value: first", "value: second", "image: busybox",
		"image: other"), "update", "vm", "-f", "-")
	h.WantFailure(refused, 1, "is fixed after creation")
	vmtest.Equal(t, "the fields that are named", strings.Contains(refused.Stderr, "spec.guest.env") &&
		strings.Contains(refused.Stderr, "spec.guest.rootDisk.image"), true)
	vmtest.Equal(t, "the generation and the secret",
		fmt.Sprint(h.VM("vm").Generation, " ", h.Sh("vm", "cat /secret/a")), "1 first")

	h.DoManifest(manifest("second", "use: 1", "use: 2", "  guest:", "  ioLimits: {diskIOPS: 9000}\n  guest:"),
		"update", "vm")
	vmtest.Equal(t, "limits are in force", h.VM("vm").Status.IOLimits != nil, true)
	vmtest.Equal(t, "the memory", h.VM("vm").Status.MemorySize.String(), "256Mi")
	h.Await("the new secret", func() bool { return h.Sh("vm", "cat /secret/a") == "second" })

	h.Do("suspend", "vm")
	vmtest.Equal(t, "explain says that it sleeps", strings.Contains(h.Do("explain", "vm", "-o", "json"), `"since"`), true)
	dump := h.Do("get", "vm", "-o", "yaml") + "\n"
	vmtest.Equal(t, "an update to its own manifest", h.Try(dump, "update", "vm", "-f", "-"),
		vmtest.Outcome{Stdout: "vm: unchanged\n"})
	h.Do("rm", "--force", "vm")
	h.DoManifest(dump+secretOf("second"), "run", "-d")
	vmtest.Equal(t, "the port keeps its own number", vmtest.Must(h.Port(h.Ctx, "vm", 7))(t) == 7, false)
}

func TestAFailedStartKeepsTheDiskSizeAndPorts(t *testing.T) {
	h := vmtest.New(t)
	h.Do("run", h.Image(vmtest.Busybox), "-d", "--name", "vm", "--", "/bin/sleep", "9999")
	h.Sh("vm", "rm /bin/sleep")
	h.Do("stop", "vm")
	before := h.VM("vm")
	h.WantFailure(h.Try("", "start", "vm", "--disk-size", "20Gi", "-p", "0:80"), 127, "/bin/sleep")
	after := h.VM("vm")
	vmtest.Equal(t, "the disk, ports and annotations",
		fmt.Sprint(&after.Spec.Guest.RootDisk.Size, after.Spec.Guest.Ports, after.Annotations),
		fmt.Sprint(&before.Spec.Guest.RootDisk.Size, before.Spec.Guest.Ports, before.Annotations))
}
