package vm_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// runProbed runs a web server that has nothing to serve yet, in the VM "vm".
func runProbed(h *vmtest.Host, ssh bool, probe string) {
	h.T.Helper()
	h.Image(vmtest.Busybox)
	h.DoManifest(fmt.Sprintf(`
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: vm}
spec:
  enableSSH: %t
  guest:
    memorySlotSize: 256Mi
    rootDisk: {image: busybox}
    args: [httpd, -f, -h, /tmp]
    readinessProbe: {periodSeconds: 1, failureThreshold: 1, %s}
`, ssh, probe), "run", "--detach")
}

func awaitReadiness(h *vmtest.Host, status metav1.ConditionStatus, message string) {
	h.T.Helper()
	h.Await(fmt.Sprintf("Available=%s with %q", status, message), func() bool {
		c := vmtest.Condition(h.VM("vm"), v1.ConditionAvailable)
		return c.Status == status && strings.Contains(c.Message, message)
	})
}

// openSSH returns a function that runs one of OpenSSH's programs with what ssh-config prints.
func openSSH(h *vmtest.Host) func(stdin, program string, args ...string) vmtest.Outcome {
	config := filepath.Join(h.T.TempDir(), "config")
	h.Check(os.WriteFile(config, []byte(h.Do("ssh-config", "vm")+"\n"), 0o600))
	return func(stdin, program string, args ...string) vmtest.Outcome {
		h.T.Helper()
		var stdout, stderr strings.Builder
		cmd := exec.CommandContext(h.Ctx, program, append([]string{"-F", config}, args...)...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
		h.Check(cmd.Start())
		_ = cmd.Wait()
		return vmtest.Outcome{Code: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
	}
}

func TestSSHAndReadinessSurviveAMigration(t *testing.T) {
	h := vmtest.New(t).DetectRaces()
	runProbed(h, true, "timeoutSeconds: 30, httpGet: {port: 80, path: /ready}")
	run := openSSH(h)
	awaitReadiness(h, metav1.ConditionFalse, "HTTP status 404")
	vmtest.Equal(t, "a command", run("in", "ssh", "-o", "SetEnv=A=b", "vm", `tee /tmp/ready; id -u; echo $A >&2; exit 7`),
		vmtest.Outcome{Code: 7, Stdout: "in0\n", Stderr: "b\n"})
	awaitReadiness(h, metav1.ConditionTrue, "")
	if got := run("tty; exit 3\n", "ssh", "-tt", "vm"); got.Code != 3 || !strings.Contains(got.Stdout, "/dev/pts/") {
		t.Errorf("a shell on a terminal gave %+v", got)
	}
	if got := run("GET /ready HTTP/1.0\r\n\r\n", "ssh", "-W", "127.0.0.1:80",
		"vm"); !strings.HasSuffix(got.Stdout, "\r\n\r\nin") {
		t.Errorf("forwarding gave %+v", got)
	}

	if got := run("", "ssh", "-o", "LogLevel=INFO", "-W", "127.0.0.1:81", "vm"); got.Code != 255 ||
		!strings.Contains(got.Stderr, "connection refused") {
		t.Errorf("forwarding to a closed port gave %+v", got)
	}
	vmtest.Equal(t, "late output", run("", "ssh", "vm",
		"(while [ -e /proc/$$ ]; do :; done; sleep 0.2; echo late) & echo early").Stdout, "early\nlate\n")
	config := filepath.Join(t.TempDir(), "config")
	h.Check(os.WriteFile(config, []byte(h.Do("ssh-config", "vm")+"\n"), 0o600))
	cut := exec.CommandContext(h.Ctx, "sh", "-c", `ssh -F "$0" vm yes | head -1`, config)
	vmtest.Equal(t, "output that is cut short", string(vmtest.Must(cut.Output())(t)), "y\n")

	before := vmtest.Condition(h.VM("vm"), v1.ConditionAvailable)
	h.Do("migrate", "vm")
	vmtest.Equal(t, "removing the shell", run("", "ssh", "vm", "rm -f /bin/sh /usr/bin/sh"), vmtest.Outcome{})
	content, there, back := make([]byte, 1<<20), filepath.Join(t.TempDir(), "é $(a) b"), filepath.Join(t.TempDir(), "back")
	_, _ = rand.Read(content)
	h.Check(os.WriteFile(there, content, 0o600))
	vmtest.Equal(t, "scp to the guest", run("", "scp", there, "vm:/tmp/"), vmtest.Outcome{})
	vmtest.Equal(t, "scp from the guest", run("", "scp", "vm:/tmp/é*", back), vmtest.Outcome{})
	vmtest.Equal(t, "the copy is the same", string(vmtest.Must(os.ReadFile(back))(t)) == string(content), true)
	h.WantFailure(run("", "ssh", "vm"), 127, "the image has no shell")
	vmtest.Equal(t, "Available", vmtest.Condition(h.VM("vm"), v1.ConditionAvailable), before)

	vmtest.Equal(t, "a command with no shell", run("", "ssh", "vm", "rm /tmp/ready"), vmtest.Outcome{})
	awaitReadiness(h, metav1.ConditionFalse, "HTTP status 404")
}

func TestAnExecProbeThatHangsIsKilled(t *testing.T) {
	h := vmtest.New(t)
	runProbed(h, true,
		`exec: {command: [sh, -c, 'test -e /tmp/ready && exit; trap "" HUP; echo $$ >>/tmp/pids; sleep 9999']}`)
	awaitReadiness(h, metav1.ConditionFalse, "no answer within 1s")
	h.Sh("vm", `until test -s /tmp/pids; do sleep 0.1; done; touch /tmp/ready;
		while test -e /proc/$(head -1 /tmp/pids); do sleep 0.1; done`)
	awaitReadiness(h, metav1.ConditionTrue, "")
}

func TestATCPProbeWithoutSSH(t *testing.T) {
	h := vmtest.New(t)
	runProbed(h, false, "tcpSocket: {port: 81}")
	h.WantFailure(h.Try("", "ssh-config", "vm"), 1, "spec.enableSSH is false")
	awaitReadiness(h, metav1.ConditionFalse, "port 81: connection refused")
	h.Sh("vm", "httpd -p 81")
	awaitReadiness(h, metav1.ConditionTrue, "")
}
