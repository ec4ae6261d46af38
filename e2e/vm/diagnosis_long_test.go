//go:build long

package vm_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestEventsTellAVMsHistory(t *testing.T) {
	h := vmtest.New(t)
	runIdle(h, "--name", "vm", "--memory", "256Mi:1Gi", "--cpus", "1:2")
	follower := h.Command(h.Ctx, "bellows", "events", "--follow", "-o", "json")
	followed := json.NewDecoder(vmtest.Must(follower.StdoutPipe())(t))
	h.Check(follower.Start())
	defer follower.Wait()         //nolint:errcheck // It is killed.
	defer follower.Process.Kill() //nolint:errcheck // It runs until then.
	autoscaled := false
	expect := func(reason, pattern string) {
		t.Helper()
		var e struct{ VM, Reason, Message string }
		h.Check(followed.Decode(&e))
		for autoscaled && e.Reason != reason && regexp.MustCompile("^(Scaling|ResizeFailed)").MatchString(e.Reason) {
			h.Check(followed.Decode(&e))
		}
		if e.VM != "vm" || e.Reason != reason {
			t.Fatalf("got %+v, want %s, in:\n%s", e, reason, h.Do("events"))
		}
		wantMatch(t, e.Message, pattern)
	}
	expect("Created", "")
	expect("Started", "1 CPU and 256Mi")
	h.Do("scale", "vm", "--memory", "512Mi")
	expect("Resized", "1 CPU and 512Mi")
	h.Do("suspend", "vm")
	expect("Slept", "on request")
	h.Sh("vm", "true")
	expect("Woke", "exec")
	h.Do("migrate", "vm")
	expect("Migrated", "vm-1 to vm-2")
	vmtest.Equal(t, "the disks after a migration", len(h.VM("vm").Status.Disks), 1)
	h.Do("snapshot", "create", "vm", "first")
	expect("SnapshotReady", "first")
	h.Try("", "exec", "vm", "--", "tail", "/dev/zero")
	expect("OOMKilled", "out of memory")
	autoscaled = true
	h.Do("autoscale", "vm", "--cpus", "2:2")
	expect("ScalingDecided", "->")

	// This is how the runtime reports a panic too.
	h.Signal(h.Runner("vm", 2), syscall.SIGABRT)
	expect("Exited", "the runner exited unexpectedly")
	h.Do("restart", "vm")
	expect("Started", "")
	h.Do("stop", "vm")
	expect("Stopped", "")
	h.Do("start", "vm")
	supervisor := h.Supervisor("vm")
	h.Signal(supervisor, syscall.SIGABRT)
	h.Await("the supervisor to end", supervisor.Gone)
	wantMatch(t, string(vmtest.Must(os.ReadFile(filepath.Join(h.Home, "vms/vm/bellows.log")))(t)),
		`(?s)SIGABRT.*vm\.\(\*Runner\)\.Run.*SIGABRT.*supervisor\.Main`)
}

func TestCopyingWhileStoppedLeavesTheVMAsItWas(t *testing.T) {
	h := vmtest.New(t)
	h.Image(vmtest.Busybox)
	h.DoManifest(diagnosed, "run", "--detach")
	h.Sh("vm", "echo kept >/root-file; touch /data/broken")
	h.Do("restart", "vm")
	h.Await("a crash loop", func() bool { return h.VM("vm").Status.WorkloadRestartCount > 1 })
	h.WantFailure(h.Try("", "start", "vm", "--repair"), 1, "bellows restart")
	h.Do("restart", "vm", "--entrypoint", "sh", "--", "-c", "echo $0; exit 7", "once")
	h.Await("the program to end", func() bool { return h.VM("vm").Status.Phase.Ended() })
	vmtest.Equal(t, "the exit code", *h.VM("vm").Status.ExitCode, 7)
	vmtest.Equal(t, "the output", h.Do("logs", "vm", "--tail", "1"), "once")
	wantNoProcess(h)

	state := func() string {
		return h.Do("get", "vm", "-o", "json") + h.Do("logs", "vm", "-t") + h.Do("events", "vm")
	}
	before, file := state(), filepath.Join(t.TempDir(), "file")
	h.Do("cp", "vm:/root-file", file)
	vmtest.Equal(t, "the copy", string(vmtest.Must(os.ReadFile(file))(t)), "kept\n")
	for _, lost := range []string{"/memory/", "/scratch/", "/dev/shm/", "/dev/"} {
		h.WantFailure(h.Try("", "cp", file, "vm:"+lost), 1, "read-only")
	}
	h.Check(os.Truncate(file, 800<<20))
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		copying := h.Begin("", "cp", file, "vm:/large")
		h.Await("the copy to begin", func() bool {
			var read int
			_, _ = fmt.Sscanf(vmtest.ProcFile(copying.Process.Pid, "io"), "rchar: %d", &read)
			return read > 20<<20
		})
		vmtest.Equal(t, "the VM during a copy", state(), before)
		h.Check(copying.Process.Signal(sig))
		copying.Wait()
		h.Await("every process to end", func() bool { return len(h.Processes()) == 0 })
		vmtest.Equal(t, "the VM after "+sig.String(), state(), before)
	}

	h.Do("start", "vm", "--repair")
	if files := h.Sh("vm", "ls -a /"); strings.Contains(files, "large") || strings.Contains(files, ".bellows-") {
		t.Errorf("a partial file is left:\n%s", files)
	}
	h.Sh("vm", "rm /data/broken")
	// With Always, a killed supervisor would be replaced.
	h.Do("stop", "vm")
	h.DoManifest(strings.Replace(diagnosed, "Always", "Never", 1), "update", "vm")
	h.Do("start", "vm")
	awaitCondition(h, v1.ConditionAvailable, v1.ReasonRunning)
	h.Do("suspend", "vm")
	h.Kill(h.Supervisor("vm"))
	h.WantFailure(h.Try("", "cp", "vm:/root-file", file), 1, "suspended")
	h.WantFailure(h.Try("", "start", "vm", "--repair"), 1, "suspended")
}

func TestRepairSkipsTheImagesCommandsAndNeedsNoShell(t *testing.T) {
	h := vmtest.New(t)
	spec := filepath.Join(t.TempDir(), "spec.yaml")
	h.Check(os.WriteFile(spec, []byte("commands: [{name: hang, user: root, sysvInitAction: sysinit, "+
		"shell: 'test ! -e /hang || sleep 9999'}]"), 0o600))
	h.Check(h.BuildImage(h.Ctx, vmtest.Must(fixture.BusyboxImage(h.Ctx))(t), "hangs", "--spec", spec))
	h.Do(append([]string{"run", "hangs", "-d", "--name", "vm"}, idle...)...)
	h.Sh("vm", "touch /hang; mv /bin /gone")
	h.Do("restart", "vm", "--repair")
	vmtest.Equal(t, "the reason", h.VM("vm").Status.Reason(), v1.ReasonRepairing)
	h.Do("cp", spec, "vm:/")
	vmtest.Equal(t, "the log", h.Do("logs", "vm"), "")
}
