package vm_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const password = "BELLOWS_REPOSITORY_PASSWORD=secret"

// otherHost returns a host with h's programs and environment, which has nothing else of h.
func otherHost(h *vmtest.Host) *vmtest.Host {
	other := &vmtest.Host{Host: vmtest.Must(host.New(h.Bin, h.Env...))(h.T), T: h.T, Ctx: h.Ctx}
	h.T.Cleanup(func() { other.Check(other.Close()) })
	return other
}

func TestABackupIsRestoredOnAnotherHost(t *testing.T) {
	repository := t.TempDir()
	h := vmtest.New(t, password, "BELLOWS_REPOSITORY="+repository)
	h.Image(vmtest.Busybox)
	h.DoManifest(echoVM, "run", "--detach", "-p", "0:7")
	client := dialEcho(h, "vm")
	mark(h, "vm", "first")
	first := h.Do("backup", "vm")
	mark(h, "vm", "second")
	vmtest.Equal(t, "the backup's name", h.Do("backup", "vm", "second", "--memory"), "second")
	client.wantEcho("after two backups")
	h.WantSnapshots()
	h.WantFailure(h.Try("", "restore", first), 1, `a VM named "vm" exists`)
	h.Do("rm", "--force", "vm")

	other := otherHost(h)
	vmtest.Equal(t, "the backups", other.Do("snapshot", "ls", "--repository", repository, "-o", "name"), first+"\nsecond")
	other.Do("restore", "second", "copy")
	wantMarks(other, "copy", "second", "second")
	other.Do("snapshot", "rm", "second", "--repository", repository)
	other.Do("restore", first)
	wantMarks(other, "vm", "", "first")
	vmtest.Equal(t, "the Secret", other.Sh("vm", "cat /config/secret/a"), "password")
	dialEcho(other, "vm")
	other.WantSnapshots()
	// It is the same VM to its manifest.
	other.DoManifest(echoVM, "update", "vm")
}

func TestScheduledBackupsAreKeptAndPruned(t *testing.T) {
	repository := filepath.Join(t.TempDir(), "backups")
	h := vmtest.New(t)
	h.Image(vmtest.Busybox)
	manifest := func(schedule string) string {
		return fmt.Sprintf(`{apiVersion: vm.neon.tech/v1, kind: VirtualMachine, metadata: {name: vm}, spec: {
  backup: {schedule: %q, keep: 1, repository: %q},
  guest: {memorySlotSize: 128Mi, rootDisk: {image: busybox}, args: [sleep, "9999"]}}}`, schedule, repository)
	}
	status := func() v1.BackupStatus { return *cmp.Or(h.VM("vm").Status.Backup, &v1.BackupStatus{}) }
	backups := func() []string {
		return strings.Fields(h.Do("snapshot", "ls", "--repository", repository, "-o", "name"))
	}
	h.WantFailure(h.Try(manifest("@yearly"), "run", "-d", "-f", "-"), 1, "spec.backup", "BELLOWS_REPOSITORY_PASSWORD")
	h.Env = append(h.Env, password)
	h.Check(os.WriteFile(repository, nil, 0o600))
	h.DoManifest(manifest("@every 2s"), "run", "-d")
	h.Await("a backup to fail", func() bool { return strings.Contains(h.Do("get", "vm"), "not a directory") })

	h.Check(os.Remove(repository))
	h.Do("backup", "vm", "by-hand", "--repository", repository)
	wrong := h.Command(h.Ctx, "bellows", "start", "vm")
	wrong.Env = append(wrong.Env, "BELLOWS_REPOSITORY_PASSWORD=wrong")
	if output, _ := wrong.CombinedOutput(); !strings.Contains(string(output), "is not the password") {
		t.Errorf("a schedule was given a wrong password: %s", output)
	}
	h.Await("a backup", func() bool { return status().LastSuccess != nil })
	oldest := status().LastSuccess.Name
	h.Await("another backup", func() bool { return status().LastSuccess.Name != oldest })
	h.DoManifest(manifest("@yearly"), "update", "vm")
	if names := backups(); !slices.Contains(names, "by-hand") || slices.Contains(names, oldest) || len(names) < 2 {
		t.Errorf("after %s had expired, the backups are %v", oldest, names)
	}

	var schedulers []vmtest.Process
	h.Await("the first scheduler to end", func() bool {
		schedulers = slices.DeleteFunc(h.Processes(), func(p vmtest.Process) bool {
			return !slices.Contains(p.Args, "schedule-backups")
		})
		return len(schedulers) == 1
	})
	h.Kill(schedulers[0])
	h.Await("the loss to show", func() bool { return strings.Contains(h.Do("get", "vm"), "BackupsStopped") })
	// As at the host's boot, the VM has to make do with the settings that it has stored.
	h.Env = slices.DeleteFunc(h.Env, func(pair string) bool { return pair == password })
	h.Do("start", "vm")
	vmtest.Equal(t, "the conditions", len(h.VM("vm").Status.Conditions), 1)
	h.Do("stop", "vm")
	wantNoProcess(h)
	vmtest.Equal(t, "a stopped VM shows its newest backup", status().LastSuccess != nil, true)
	h.WantSnapshots()
}
