package vm_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// echoVM has every kind of disk, and echoes on port 7.
var echoVM = strings.Replace(everyDisk, `args: [sleep, "9999"]`,
	`args: [sh, -c, "trap exit TERM; nc -ll -p 7 -e cat & wait"]`, 1) + secretOf("password")

// echoClient is one connection to an echoVM.
type echoClient struct {
	net.Conn
	h *vmtest.Host
}

func dialEcho(h *vmtest.Host, vm string) echoClient {
	h.T.Helper()
	h.Sh(vm, "until netstat -ltn | grep -q ':7 '; do usleep 100000; done")
	conn := vmtest.Must(net.Dial("tcp4", fmt.Sprint("127.0.0.1:", vmtest.Must(h.Port(h.Ctx, vm, 7))(h.T))))(h.T)
	h.T.Cleanup(func() { conn.Close() })
	c := echoClient{conn, h}
	c.wantEcho("at first")
	return c
}

func (c echoClient) wantEcho(when string) {
	c.h.T.Helper()
	c.h.Check(c.SetDeadline(time.Now().Add(vmtest.AwaitTimeout)))
	fmt.Fprintln(c, when)
	if got, err := bufio.NewReader(c).ReadString('\n'); got != when+"\n" {
		c.h.T.Fatalf("the connection, %s: got %q, %v", when, got, err)
	}
}

// mark writes a word to memory, the root disk and the volume at /data.
func mark(h *vmtest.Host, vm, word string) {
	h.T.Helper()
	h.Sh(vm, "echo "+word+" | tee /dev/shm/mark /mark >/data/mark")
}

// wantMarks reads those marks from where they are kept, and not from the guest's cache. A boot leaves none in memory.
func wantMarks(h *vmtest.Host, vm, inMemory, onDisks string) {
	h.T.Helper()
	got := h.Sh(vm, "sync; echo 3 >/proc/sys/vm/drop_caches; cat /dev/shm/mark /mark /data/mark 2>/dev/null; true")
	vmtest.Equal(h.T, "the marks of "+vm, got, strings.TrimSpace(inMemory+"\n"+onDisks+"\n"+onDisks))
}

// runMarked runs the small VM vm with a volume, and marks it.
func runMarked(h *vmtest.Host, word string) {
	const vm = "vm"
	h.T.Helper()
	h.Do("volume", "create", vm, "--size", "32Mi")
	runIdle(h, "--name", vm, "--memory", "128Mi", "--disk-size", "1Gi", "-v", vm+":/data")
	mark(h, vm, word)
}

func TestAVMIsBranchedAndRolledBack(t *testing.T) {
	h := vmtest.New(t).DetectRaces()
	h.Image(vmtest.Busybox)
	h.DoManifest(echoVM, "run", "--detach", "-p", "0:7")
	client, port := dialEcho(h, "vm"), vmtest.Must(h.Port(h.Ctx, "vm", 7))(t)
	mark(h, "vm", "saved")
	h.Sh("vm", "echo scratch >/scratch/f")
	h.Do("snapshot", "create", "vm", "first")
	client.wantEcho("after a snapshot")
	h.WantFailure(h.Try("", "snapshot", "create", "vm", "first"), 1, `snapshot "first" exists`)
	vmtest.Equal(t, "the snapshots' mode", vmtest.Must(os.Stat(h.Home+"/snapshots"))(t).Mode().Perm(), 0o700)
	mark(h, "vm", "source")

	h.Do("branch", "first", "dev")
	wantMarks(h, "dev", "saved", "saved")
	vmtest.Equal(t, "the branch's name, files and connections",
		h.Sh("dev", "hostname; cat /scratch/f /config/secret/a; echo; netstat -tn | grep -c ESTABLISHED; true"),
		"dev\nscratch\npassword\n0")
	dialEcho(h, "dev")
	mark(h, "dev", "branch")
	client.wantEcho("beside a branch")
	wantMarks(h, "vm", "source", "source")
	h.Do("snapshot", "verify", "first")

	h.Do("snapshot", "restore", "vm", "first")
	wantMarks(h, "vm", "saved", "saved")
	vmtest.Equal(t, "the port", vmtest.Must(h.Port(h.Ctx, "vm", 7))(t), port)
	vmtest.Equal(t, "restarts", h.VM("vm").Status.RestartCount, 0)
	if n, _ := io.Copy(io.Discard, client); n > 0 {
		t.Errorf("the old connection got %d bytes after the restore", n)
	}
	dialEcho(h, "vm")

	// The branch needs neither its source nor its snapshot.
	h.Do("rm", "--force", "vm")
	h.Do("volume", "rm", "data")
	h.Do("snapshot", "rm", "first")
	h.Do("migrate", "dev")
	h.Do("suspend", "dev")
	h.Do("branch", "dev", "second")
	awaitPhase(h, "dev", v1.Sleeping)
	h.Do("rm", "--force", "--volumes", "dev")
	wantMarks(h, "second", "branch", "branch")
	h.Do("rm", "--force", "--volumes", "second")
	h.WantSnapshots()
	vmtest.Equal(t, "the volumes that are left", volumeCount(h), 0)
	wantNothingLeft(h)
}

// spoil changes a file of a snapshot, and returns a function that puts its content back.
func spoil(h *vmtest.Host, snapshot, file string, change func([]byte) []byte) (repair func()) {
	path := filepath.Join(h.Home, "snapshots", snapshot, file)
	h.Check(os.Chmod(path, 0o600))
	h.Check(os.WriteFile(path+".intact", vmtest.Must(os.ReadFile(path))(h.T), 0o600))
	h.Check(os.WriteFile(path, change(vmtest.Must(os.ReadFile(path))(h.T)), 0o600))
	return func() { h.Check(os.Rename(path+".intact", path)) }
}

func TestASnapshotThatCannotBeUsedIsRefusedAndNothingIsLost(t *testing.T) {
	h := vmtest.New(t)
	runMarked(h, "saved")
	h.Do("snapshot", "create", "vm", "snap")
	mark(h, "vm", "newer")
	flip := func(data []byte) []byte { data[len(data)/2]++; return data }
	halve := func(data []byte) []byte { return data[:len(data)/2] }
	for _, fault := range []struct {
		file    string
		change  func([]byte) []byte
		message string
	}{
		{"volume.volume-0.img", flip, "is damaged"}, {"volume.volume-0.img", halve, "is damaged"},
		{"memory", flip, "is damaged"}, {"memory", halve, "is damaged"}, {"manifest", halve, "is damaged"},
		{"manifest", func(data []byte) []byte {
			return []byte(strings.Replace(string(data), "bellows snapshot 1", "bellows snapshot 99", 1))
		}, "upgrade Bellows"},
	} {
		repair := spoil(h, "snap", fault.file, fault.change)
		for _, args := range [][]string{
			{"snapshot", "restore", "vm", "snap"}, {"branch", "snap", "dev"}, {"snapshot", "verify", "snap"},
		} {
			h.WantFailure(h.Try("", args...), 1, `snapshot "snap"`, fault.message)
		}
		repair()
	}
	h.WantFailure(h.Try("", "snapshot", "restore", "vm", "absent"), 1, `snapshot "absent" does not exist`)
	h.WantFailure(h.Try("", "snapshot", "create", "vm", "../up"), 1, "not a valid snapshot name")
	h.WantFailure(h.Try("", "branch", "snap", "vm"), 1, `a VM named "vm" exists`)
	h.WantFailure(h.Try("", "branch", "snap", "Dev"), 1, "metadata.name")

	const restoring = `{apiVersion: vm.neon.tech/v1, kind: VirtualMachine, metadata: {name: dev}, spec: {
  restoreFrom: {snapshot: snap}, guest: {memorySlotSize: %s, rootDisk: {image: absent}},
  disks: [{name: volume-0, mountPath: /data, persistentVolumeClaim: {claimName: %s}}]}}`
	h.WantFailure(h.Try(fmt.Sprintf(restoring, "256Mi", "own"), "run", "-d", "-f", "-"), 1, `snapshot "snap"`, "128Mi")
	h.WantFailure(h.Try(fmt.Sprintf(restoring, "128Mi", "vm"), "run", "-d", "-f", "-"), 1, `volume "vm" has data`)
	wantMarks(h, "vm", "newer", "newer")
	vmtest.Equal(t, "the VMs and volumes", fmt.Sprint(h.Do("ls", "-o", "name"), volumeCount(h)), "vm1")

	h.DoManifest(fmt.Sprintf(restoring, "128Mi", "own"), "run", "-d")
	wantMarks(h, "dev", "saved", "saved")
	h.Do("snapshot", "create", "dev", "of-dev", "--disks-only")
	h.WantFailure(h.Try("", "snapshot", "restore", "vm", "of-dev"), 1, `is of VM "dev"`, "--force")
	// Each value of restoreFrom is carried out once.
	mark(h, "dev", "later")
	h.DoManifest(fmt.Sprintf(restoring, "128Mi", "own"), "update", "dev")
	wantMarks(h, "dev", "later", "later")
	other := strings.Replace(restoring, "snapshot: snap", "snapshot: other", 1)
	h.WantFailure(h.Try(fmt.Sprintf(other, "128Mi", "own"), "update", "dev", "-f", "-"), 1, "restoreFrom.requestID")
	again := strings.Replace(restoring, "snapshot: snap", "snapshot: snap, requestID: again", 1)
	h.DoManifest(fmt.Sprintf(again, "128Mi", "own"), "update", "dev")
	wantMarks(h, "dev", "saved", "saved")
	mark(h, "dev", "last")
	for _, earlier := range []string{restoring, again} {
		h.DoManifest(fmt.Sprintf(earlier, "128Mi", "own"), "update", "dev")
	}
	wantMarks(h, "dev", "last", "last")
}
