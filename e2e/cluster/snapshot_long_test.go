//go:build e2e && long

package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const smallTemplate = "volumeClaimTemplate: {spec: {resources: {requests: {storage: 32Mi}}}}"

func (s *namespace) awaitSnapshot(
	name, what string, holds func(*v1.VirtualMachineSnapshot) bool,
) (o *v1.VirtualMachineSnapshot) {
	s.Helper()
	s.await(what, func() bool {
		o = &v1.VirtualMachineSnapshot{}
		return s.get(name, o) && holds(o)
	})
	return o
}

func (s *namespace) awaitSnapshotReason(name, reason string) *v1.VirtualMachineSnapshot {
	s.Helper()
	o := s.awaitSnapshot(name, name+" to be "+reason, func(o *v1.VirtualMachineSnapshot) bool {
		return o.Status.Reason == reason || o.Status.Phase.Ended() && o.DeletionTimestamp == nil
	})
	if o.Status.Reason != reason {
		s.Fatalf("snapshot %s has ended with %+v, want %s", name, o.Status, reason)
	}
	return o
}

func (s *namespace) patchSpec(spec string) {
	s.Helper()
	s.kubectl("patch", "neonvm", "vm", "--type=merge", "-p", `{"spec":`+spec+`}`)
}

// blockRepository cuts the namespace's runners off from the repository, until the function is called.
func (s *namespace) blockRepository(vm, address string) (unblock func()) {
	s.Helper()
	s.apply(networkPolicy("block", "podSelector: {}, policyTypes: [Egress], egress: [{to: [{podSelector: {}}]}]"))
	s.await("the policy to apply", func() bool {
		_, err := s.try("", "exec", s.onlyPod(vm).Name, "--", "sh", "-c", "nc -w1 "+address+" </dev/null 2>&1")
		return err != nil
	})
	return func() { s.kubectl("delete", "networkpolicy", "block") }
}

func TestARollbackHappensOnceAndARefusedOneKeepsTheData(t *testing.T) {
	const content = "cat /a/file /b/file /file /dev/shm/file 2>/dev/null | xargs"
	write := func(word string) string { return "echo " + word + " | tee /a/file /b/file /file /dev/shm/file; sync" }
	s := newParallelNamespace(t)
	s.apply(twoVolumes(smallTemplate))
	server := s.startS3()
	s.awaitSettled("vm")
	s.sh("vm", write("old"))
	s.bellows("scale", "vm", "--memory", "512Mi")
	t.Log(s.bellows("snapshot", "create", "vm", "first"))
	s.bellows("scale", "vm", "--memory", "256Mi")
	s.sh("vm", write("new"))

	t.Log(s.bellows("snapshot", "restore", "vm", "first"))
	vmtest.Equal(t, "the content after a rollback", s.sh("vm", content), "old old old old")
	s.awaitVM("vm", "the spec's size", func(vm *v1.VirtualMachine) bool {
		return vm.Status.MemorySize.String() == "256Mi"
	})
	s.sh("vm", write("newer"))
	s.bellows("migrate", "vm")
	vmtest.Equal(t, "the content after a migration", s.sh("vm", content), "newer newer newer newer")
	s.kubectl("delete", "pod", s.onlyPod("vm").Name)
	s.awaitVM("vm", "a restart", func(vm *v1.VirtualMachine) bool { return vm.Status.RestartCount == 1 })
	s.awaitSettled("vm")
	vmtest.Equal(t, "the content after a restart", s.sh("vm", content), "newer newer")

	unblock := s.blockRepository("vm", strings.Replace(addressOf(server).String(), ":", " ", 1))
	s.wantRefusal("a rollback with no way to the repository", []string{"first", addressOf(server).String()},
		"snapshot", "restore", "vm", "first")
	s.awaitSettled("vm")
	vmtest.Equal(t, "the content after a refusal", s.sh("vm", content), "newer newer")

	// A new VM has nothing to fall back on, so it tries until it succeeds, and keeps its snapshot from being deleted.
	s.apply(strings.Replace(twoVolumes(smallTemplate), "{name: vm,", "{name: copy,", 1) +
		"  restoreFrom: {snapshot: first, disksOnly: true}")
	s.awaitCondition("copy", v1.ConditionRestoreFailed, "SnapshotRefused", "first")
	s.kubectl("delete", "vmsnap", "first", "--wait=false")
	s.awaitSnapshotReason("first", v1.ReasonDeletionBlocked)
	unblock()
	s.awaitSettled("copy")
	vmtest.Equal(t, "the copy's content", s.sh("copy", content), "old old old")
	s.kubectl("wait", "--for=delete", "vmsnap/first", "--timeout=3m")
	vmtest.Equal(t, "the repository", s.inRepository(), "")
}

func TestScheduledBackupsExpireOnlyForNewerOnesAndOutliveTheirNamespace(t *testing.T) {
	s := newParallelNamespace(t)
	s.apply(smallVM("vm", lowCPURequest+"  autoscaling: {}\n  backup: {schedule: '@every 3s', keep: 2, memory: true}"))
	s.awaitCondition("vm", v1.ConditionBackupFailed, v1.ReasonRepositoryUnavailable, "bellows-repository does not exist")
	s.sh("vm", "echo kept >/dev/shm/file")
	server := s.startS3()
	seen := map[string]bool{}
	s.awaitVM("vm", "four backups", func(vm *v1.VirtualMachine) bool {
		if last := vm.Status.Backup.LastSuccess; last != nil {
			seen[last.Name] = true
		}
		return len(seen) >= 4 && meta.FindStatusCondition(vm.Status.Conditions, v1.ConditionBackupFailed) == nil
	})
	s.patchSpec(`{"backup":{"schedule":"@yearly"}}`)
	var kept string
	s.await("only two backups to be left", func() bool {
		kept = s.inRepository()
		objects := strings.Fields(s.bellows("snapshot", "ls", "-o", "name"))
		return len(objects) == 2 && strings.Join(objects, " ") == kept
	})

	s.kubectl("patch", "secret", v1.DefaultRepository, "-p", `{"stringData":{"BELLOWS_REPOSITORY_PASSWORD":"wrong"}}`)
	s.patchSpec(`{"backup":{"schedule":"@every 3s"}}`)
	s.awaitCondition("vm", v1.ConditionBackupFailed, v1.ReasonRepositoryUnavailable, "is not the password")
	s.patchSpec(`{"backup":null}`)
	s.kubectl("delete", "secret", v1.DefaultRepository)
	s.createSecret(v1.DefaultRepository, server.Settings("test"))
	s.kubectl("delete", "vmsnap", "--all", "--timeout=3m")
	s.wantContains("the repository", s.inRepository(), kept)

	// Even with the policy Delete, and a Secret that works.
	s.bellows("suspend", "vm")
	s.bellows("snapshot", "create", "vm", "last")
	s.kubectl("delete", "namespace", s.name, "--timeout=3m")
	other := s.another()
	other.createSecret(v1.DefaultRepository, server.Settings("test"))
	other.bellows("restore", "last", "copy")
	vmtest.Equal(t, "the memory in another namespace", other.sh("copy", "cat /dev/shm/file"), "kept")
	other.awaitSettled("copy")

	other.kubectl("delete", "vmsnap", "last")
	other.wantRefusal("a name that the repository has", []string{"already has a backup named last"},
		"snapshot", "create", "copy", "last")
	other.bellows("snapshot", "rm", "last", "--repository", v1.DefaultRepository)
	other.createSecret("unlisted", server.Settings("test"))
	other.wantRefusal("a Secret that the chart does not name", []string{"repositorySecrets"},
		"backup", "copy", "--repository", "unlisted")
}

func TestSnapshotsSurviveAMigrationAndARestartOfTheController(t *testing.T) {
	s := newNamespace(t)
	s.apply(twoVolumes(smallTemplate))
	server := s.startS3()
	s.awaitSettled("vm")
	s.sh("vm", "head -c 8000000 /dev/urandom >/a/file")
	want := s.sh("vm", "md5sum /a/file")

	// With no way to the repository, the runner is still at work when the migration comes.
	unblock := s.blockRepository("vm", strings.Replace(addressOf(server).String(), ":", " ", 1))
	s.apply(snapshotOf("moved", "vmName: vm"))
	s.awaitSnapshotReason("moved", v1.ReasonCapturing)
	s.migrate("m", "vm", "")
	s.awaitSnapshotReason("moved", v1.ReasonWaitingForVM)
	unblock()
	moved := s.awaitSnapshotReason("moved", v1.ReasonCompleted)
	vmtest.Equal(t, "its attempt", *moved.Status.Attempt,
		v1.SnapshotAttempt{Number: 2, PodName: s.onlyPod("vm").Name, VMUID: s.awaitSettled("vm").UID})

	restartControllers := func() {
		s.kubectl("-n", cluster.Namespace, "delete", "pods", "-l", "app.kubernetes.io/component=controller")
		s.kubectl("-n", cluster.Namespace, "rollout", "status", "deployment/bellows-controller", "--timeout=3m")
	}
	for i := range 3 {
		s.apply(snapshotOf(fmt.Sprint("queued-", i), "vmName: vm"))
	}
	restartControllers()
	for i := range 3 {
		o := s.awaitSnapshotReason(fmt.Sprint("queued-", i), v1.ReasonCompleted)
		vmtest.Equal(t, "attempts", o.Status.Attempt.Number, 1)
	}
	_, err := s.try(snapshotOf("moved", "vmName: vm, disksOnly: true"), "apply", "-f", "-")
	s.wantContains("a change of a snapshot", fmt.Sprint(err), "is fixed after creation")

	s.sh("vm", "rm /a/file; sync")
	s.patchSpec(`{"restoreFrom":{"snapshot":"moved","requestID":"1"}}`)
	restoring := s.awaitVM("vm", "the restore's pod", func(vm *v1.VirtualMachine) bool {
		r := vm.Status.Restore
		return r != nil && r.Phase == v1.RestoreRunning && vm.Status.PodName != "" && s.get(vm.Status.PodName, &corev1.Pod{})
	})
	s.kubectl("delete", "pod", restoring.Status.PodName, "--wait=false")
	restartControllers()
	vmtest.Equal(t, "the restore", s.awaitSettled("vm").Status.Restore.Phase, v1.RestoreCompleted)
	vmtest.Equal(t, "the file", s.sh("vm", "md5sum /a/file"), want)
}
