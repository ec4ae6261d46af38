//go:build e2e && long

package cluster_test

import (
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// The guest copies one file over another for ever, at a new offset so that every page changes.
const busyGuest = `
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: busy}
spec:
  restartPolicy: Never
  guest:
    cpus: {min: 1, use: 1, max: 1}
    memorySlotSize: 256Mi
    memorySlots: {min: 2, use: 3, max: 4}
    rootDisk: {image: "` + cluster.BusyboxVM + `"}
    command: [sh, -c]
    args:
      - |
        cd /dev/shm
        dd if=/dev/urandom of=seed bs=1M count=4 2>/dev/null
        for i in $(seq 48); do cat seed; done >held
        while :; do
          i=$((i+1))
          dd if=held of=hot bs=1M skip=$((i%4)) conv=notrunc 2>/dev/null
          echo $i >>rounds
        done
`

const (
	heldChecksum = "md5sum /dev/shm/held"
	nextRound    = "cd /dev/shm; rm -f rounds; until [ -e rounds ]; do usleep 100000; done"
)

// The test kills a node, so it has its own cluster.
func TestGuestThatOutrunsTheMemoryCopy(t *testing.T) {
	installation, err := emptyCluster(t).Install(t.Context(), vmtest.Must(vmtest.Root())(t), cluster.AllowEmulation)
	s := newNamespaceIn(t, vmtest.Must(installation, err)(t), testTimeout)
	s.apply(busyGuest)
	first := s.awaitSettled("busy").Status
	s.sh("busy", nextRound)
	want := s.sh("busy", heldChecksum)
	wantIntact := func() {
		t.Helper()
		s.sh("busy", nextRound)
		vmtest.Equal(t, "the checksum", s.sh("busy", heldChecksum), want)
	}
	wantOutcome := func(name, want string) v1.VirtualMachineMigrationStatus {
		t.Helper()
		if got, message := s.awaitOutcome(name); got != want {
			t.Fatalf("migration %s: got %s (%s), want %s", name, got, message, want)
		}
		var m v1.VirtualMachineMigration
		s.get(name, &m)
		return m.Status
	}

	s.migrate("without", "busy", "maxBandwidth: 4Mi, completionTimeout: 20")
	m := wantOutcome("without", "Failed TimedOut")
	if m.Info.PostCopy || m.Info.RAM.Transferred == 0 || s.awaitSettled("busy").Status.PodName != first.PodName {
		t.Fatalf("without post-copy: %+v", m)
	}
	wantIntact()

	// The second migration starts from a QEMU that was the target of a post-copy.
	for _, name := range []string{"there", "back"} {
		from := s.awaitSettled("busy").Status.Node
		s.migrate(name, "busy", "maxBandwidth: 16Mi, allowPostCopy: true")
		m := wantOutcome(name, "Succeeded Completed")
		if !m.Info.PostCopy || m.Info.Status != "completed" || m.TargetNode == from {
			t.Fatalf("with post-copy: %+v", m)
		}
		s.awaitVM("busy", "the target's pod", func(vm *v1.VirtualMachine) bool {
			return vm.Status.PodName == m.TargetPodName
		})
		wantIntact()
	}

	// On a slow link post-copy lasts long enough to be interrupted.
	source := s.awaitSettled("busy").Status.Node
	vmtest.Must(cluster.Output(s.cluster.Command(s.ctx, source,
		"tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "200mbit", "burst", "256k", "latency", "50ms")))(t)
	s.migrate("slow", "busy", "")
	wantOutcome("slow", "Failed PauseTooLong")
	wantIntact()

	s.migrate("cut", "busy", "maxBandwidth: 16Mi, allowPostCopy: true")
	cut := s.awaitMigration("cut", "post-copy to start", func(m *v1.VirtualMachineMigration) bool {
		return m.Status.Info.Status == "post-copy"
	})
	s.kubectl("wait", "pod/"+cut.Status.TargetPodName,
		`--for=jsonpath={.metadata.labels.vm\.neon\.tech/name}=busy`, "--timeout=0")
	vmtest.Must(0, s.cluster.KillNode(source))(t)
	wantOutcome("cut", "Failed PostCopyFailed")
	s.awaitVM("busy", "the VM to fail", func(vm *v1.VirtualMachine) bool { return vm.Status.Phase == v1.Failed })
}
