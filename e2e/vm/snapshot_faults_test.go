//go:build long

package vm_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

var (
	snapshotFailpoints = []string{"snapshot-copying-memory", "snapshot-paused", "snapshot-copying-disk", "snapshot-stored"}
	restoreFailpoints  = []string{"restore-writing", "restore-written"}
)

func TestAKilledCommandLeavesTheVMRunningAndNoPartOfASnapshot(t *testing.T) {
	h := vmtest.New(t)
	h.Image(vmtest.Busybox)
	h.DoManifest(echoVM, "run", "--detach", "-p", "0:7")
	client := dialEcho(h, "vm")
	for _, point := range snapshotFailpoints {
		for signal, args := range map[syscall.Signal][]string{
			syscall.SIGINT: {"snapshot", "create", "vm", "snap"}, syscall.SIGKILL: {"branch", "vm", "dev"},
		} {
			reached, release := h.HoldAt(point)
			command := h.Begin("", args...)
			reached()
			h.Check(command.Process.Signal(signal))
			if got := command.Wait(); signal == syscall.SIGINT {
				vmtest.Equal(t, "the exit code", got.Code, 130)
			}
			release()
			client.wantEcho("after a kill at " + point)
			// This one's turn comes when the runner is done with the other.
			h.Do("snapshot", "create", "vm", "next", "--disks-only")
			// The runner may have finished before it learned of the cancellation.
			if h.Try("", "snapshot", "verify", "snap").Code == 0 {
				h.Do("snapshot", "rm", "snap")
			}
			h.WantSnapshots("next")
			h.Do("snapshot", "rm", "next")
		}
	}
	vmtest.Equal(t, "the VMs", h.Do("ls", "-o", "name"), "vm")
}

func TestAKilledRunnerLeavesNoPartOfASnapshot(t *testing.T) {
	h := vmtest.New(t)
	runMarked(h, "kept")
	h.Sh("vm", "sync")
	for _, point := range snapshotFailpoints {
		reached, release := h.HoldAt(point)
		command := h.Begin("", "snapshot", "create", "vm", "snap")
		reached()
		h.Kill(h.Runner("vm", 1))
		release()
		h.WantFailure(command.Wait(), 1, "cannot take a snapshot", "the runner exited")
		h.WantSnapshots()
		awaitPhase(h, "vm", v1.Failed)
		h.Do("start", "vm")
		wantMarks(h, "vm", "", "kept")
	}
}

func TestAKilledRestoreIsRepeatedOnceAndHarmsNoOtherVM(t *testing.T) {
	h := vmtest.New(t)
	runMarked(h, "first")
	for _, point := range restoreFailpoints {
		mark(h, "vm", point)
		h.Do("snapshot", "create", "vm", "snap")
		mark(h, "vm", "newer")

		reached, release := h.HoldAt(point)
		command := h.Begin("", "branch", "snap", "dev")
		reached()
		h.Kill(h.Runner("dev", 1))
		release()
		h.WantFailure(command.Wait(), 1, `VM "dev" did not start`)
		vmtest.Equal(t, "the VMs", h.Do("ls", "-o", "name"), "vm")
		vmtest.Equal(t, "the volumes", volumeCount(h), 1)
		wantMarks(h, "vm", "newer", "newer")

		reached, release = h.HoldAt(point)
		command = h.Begin("", "snapshot", "restore", "vm", "snap")
		reached()
		h.Kill(h.Supervisor("vm"))
		wantNoRunner(h)
		release()
		h.WantFailure(command.Wait(), 1, "is repeated when the VM next starts")
		h.WantFailure(h.Try("", "snapshot", "create", "vm", "mixed"), 1, "unfinished")
		h.Do("snapshot", "rm", "snap")
		h.Do("start", "vm")
		wantMarks(h, "vm", point, point)

		// Nothing repeats it once the guest has run.
		mark(h, "vm", "since")
		h.Sh("vm", "sync")
		h.Kill(h.Supervisor("vm"))
		wantNoProcess(h)
		h.Do("start", "vm")
		wantMarks(h, "vm", "", "since")
		vmtest.Equal(t, "links to the snapshot", len(vmtest.Must(filepath.Glob(h.Home+"/vms/vm/restore-*"))(t)), 0)
	}
}

func wantNoRunner(h *vmtest.Host) {
	h.T.Helper()
	h.Await("the runner and QEMU to exit", func() bool {
		return !slices.ContainsFunc(h.Processes(), func(p vmtest.Process) bool {
			return filepath.Base(p.Args[0]) != "bellows"
		})
	})
}

func TestAVMRunsAgainIfItsRunnerRefusesTheSnapshot(t *testing.T) {
	h := vmtest.New(t)
	runMarked(h, "saved")
	h.Do("snapshot", "create", "vm", "snap")
	mark(h, "vm", "newer")
	// This holds the shutdown, so that the snapshot is damaged after the command has verified it.
	runner := h.Runner("vm", 1)
	h.Signal(runner, syscall.SIGSTOP)
	command := h.Begin("", "snapshot", "restore", "vm", "snap")
	h.Await("the restore to be recorded", func() bool { return h.VM("vm").Status.Restore != nil })
	spoil(h, "snap", "memory", func(data []byte) []byte { return data[:len(data)/2] })
	h.Signal(runner, syscall.SIGCONT)
	h.WantFailure(command.Wait(), 1, `VM "vm" keeps its data`, `snapshot "snap" is damaged`)
	vmtest.Equal(t, "the restore", h.VM("vm").Status.Restore.Phase, v1.RestoreRefused)
	wantMarks(h, "vm", "", "newer")
}

func TestAMigrationWaitsForASnapshot(t *testing.T) {
	h := vmtest.New(t)
	runMarked(h, "saved")
	reached, release := h.HoldAt("snapshot-copying-disk")
	snapshot := h.Begin("", "snapshot", "create", "vm", "snap")
	reached()
	h.WantFailure(h.Try("", "migrate", "vm", "--timeout", "1s"), 1, "was not migrated")
	mark(h, "vm", "newer")
	h.Sh("vm", "sync")
	migration := h.Begin("", "migrate", "vm")
	release()
	vmtest.Equal(t, "the exit codes", [2]int{snapshot.Wait().Code, migration.Wait().Code}, [2]int{})
	h.Do("snapshot", "restore", "vm", "snap", "--disks-only")
	wantMarks(h, "vm", "", "saved")
}

func TestSnapshotsOfAStoppedVMOutliveIt(t *testing.T) {
	h := vmtest.New(t)
	h.Do(append([]string{"run", withVolumes(h), "--name", "db", "-d", "--memory", "128Mi"}, idle...)...)
	mark(h, "db", "saved")
	h.Do("stop", "db")
	h.Do("snapshot", "create", "db", "db")
	h.WantFailure(h.Try("", "branch", "db", "dev"), 1, "vm/db or snapshot/db")

	// A stopped branch's disks are overlays.
	h.Do("branch", "snapshot/db", "dev")
	mark(h, "dev", "branch")
	h.Do("stop", "dev")
	h.Do("snapshot", "create", "dev", "of-branch")
	h.Do("snapshot", "restore", "db", "of-branch", "--force")
	wantMarks(h, "db", "", "branch")
	h.Do("stop", "db")
	h.Do("rm", "db")
	h.Do("rm", "--volumes", "dev")
	h.Check(os.RemoveAll(h.Home + "/images"))

	restored := h.Try("", "snapshot", "restore", "db", "db")
	wantMarks(h, "db", "", "saved")
	kept := regexp.MustCompile(`db-data-\w+-replaced-\w+`).FindString(restored.Stderr)
	vmtest.Equal(t, "the volume that had outlived the VM",
		runScript(h, h.Image(vmtest.Busybox), "cat /old/mark", "--rm", "-v", kept+":/old"), "branch")
}

func TestAVMOfTheLastReleaseIsToldToRestart(t *testing.T) {
	h, _, current := hostWithRelease(t)
	runMarked(h, "old")
	install(h, current, hostPrograms...)
	h.WantFailure(h.Try("", "snapshot", "create", "vm", "snap"), 1, "earlier release")
	h.Do("stop", "vm")
	h.Do("branch", "vm", "dev")
	wantMarks(h, "dev", "", "old")
	// The root disk of such a VM may have a VOLUME's data, and so may that of a copy.
	if kept := h.Try("", "rm", "--force", "dev"); !strings.Contains(kept.Stdout+kept.Stderr, "dev-root-") {
		t.Errorf("rm did not keep the root disk: %+v", kept)
	}
}
