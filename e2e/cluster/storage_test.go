//go:build e2e

package cluster_test

import (
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const durablePostgres = `
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: db}
spec:
  extraNetwork: {enable: true}
  overcommit: {cpu: 4}
  disks: [{name: data, mountPath: /data, persistentVolumeClaim: {claimName: data}}]
  guest:
    memorySlotSize: 384Mi
    rootDisk: {image: ` + cluster.PostgresVM + `}
    ports: [{port: 5432}]
    readinessProbe: {exec: {command: [sh, -c, "test ! -e /tmp/unready -a -S /tmp/.s.PGSQL.5432"]},
        periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1}
    # A copy of the image's new database is much quicker than initdb under emulation.
    command: [sh, -ec,
        "test -d /data/pg || { cp -a $PGDATA /data/new; mv /data/new /data/pg; sync; }; exec postgres -D /data/pg"]
`

// committer prints a row's key once its commit is acknowledged, and reconnects for ever.
const committer = `while sleep 0.2; do
  { echo 'create table if not exists acked (id uuid default gen_random_uuid());'
    while echo 'insert into acked default values returning id;'; do sleep 0.05; done
  } | psql -Atq 'user=postgres connect_timeout=2
    tcp_user_timeout=3000 keepalives_idle=1 keepalives_interval=1' 2>/dev/null
done`

const killQEMU = `for p in /proc/[0-9]*; do read name <$p/comm; case $name in qemu*) kill -9 ${p#/proc/};; esac; done`

var rowKey = regexp.MustCompile(`[0-9a-f-]{36}`)

func TestPostgresKeepsEveryAcknowledgedCommit(t *testing.T) {
	data, single := hostPathSource(t), hostPathSource(t)
	s := newParallelNamespace(t)
	s.claim("data", "ReadWriteMany", "Filesystem", data)
	s.apply(durablePostgres)
	address := s.awaitVM("db", "an address", func(vm *v1.VirtualMachine) bool {
		return vm.Status.ExtraNetIP != ""
	}).Status.ExtraNetIP
	s.kubectl("run", "client", "--image="+cluster.PostgresImage, "--env=PGHOST="+address, "--command",
		"--", "sh", "-c", committer)
	wantUnmovable(s, single)
	s.apply(smallVM("rival",
		lowCPURequest+"  disks: [{name: d, mountPath: /d, persistentVolumeClaim: {claimName: data}}]"))

	acknowledged := func() []string {
		out, _ := s.try("", "logs", "client")
		return rowKey.FindAllString(out, -1)
	}
	committing := func(restarts int32) (pod string) {
		t.Helper()
		s.awaitVM("db", "Postgres", func(vm *v1.VirtualMachine) bool {
			return vm.Status.RestartCount == restarts && vm.Status.Reason() == "Running"
		})
		before := len(acknowledged())
		s.await("the client to commit", func() bool { return len(acknowledged()) > before+5 })
		return s.onlyPod("db").Name
	}
	s.kubectl("delete", "pod", committing(0), "--wait=false")
	pod := committing(1)
	if log := s.bellows("logs", "db"); !strings.Contains(log, "database system was shut down") {
		t.Errorf("Postgres was not shut down cleanly: %s", log)
	}
	_, _ = s.try("", "exec", pod, "--", "sh", "-c", killQEMU)
	committing(2)
	s.wantContains("the log after QEMU was killed", s.bellows("logs", "db"), "automatic recovery")
	s.bellows("migrate", "db")
	pod = committing(2)

	// There is no storage driver here to do this.
	s.kubectl("patch", "pvc", "data", "--subresource=status", "-p", `{"status":{"capacity":{"storage":"1Gi"}}}`)
	s.await("the disk to grow", func() bool {
		return s.sh("db", "echo $(($(df -m --output=size /data | tail -1) > 900))") == "1"
	})
	s.kubectl("wait", "--for=condition=Ready", "pod/"+pod, "--timeout=3m")
	s.sh("db", "touch /tmp/unready")
	s.kubectl("wait", "--for=condition=Ready=false", "pod/"+pod, "--timeout=3m")

	s.kubectl("delete", "pod", pod, "--force", "--wait=false")
	s.awaitVM("db", "the next pod", func(vm *v1.VirtualMachine) bool {
		return vm.Status.PodName != pod && vm.Status.PodName != ""
	})
	if old := (&corev1.Pod{}); s.get(pod, old) && old.Status.ContainerStatuses[0].State.Terminated == nil {
		t.Errorf("pod %s was replaced while it ran", pod)
	}
	committing(3)

	keys := acknowledged()
	rows := s.bellows("exec", "db", "--", "psql", "-Atc", "select id from acked")
	s.wantContains("the table", rows, keys...)
	t.Logf("%d commits were acknowledged", len(keys))
	s.awaitCondition("rival", v1.ConditionAvailable, "ClaimInUse", "claim data of disk d is in use by VM db")
	s.kubectl("delete", "neonvm", "rival")
}

// wantUnmovable needs no guest, so its VM is one that no node takes.
func wantUnmovable(s *namespace, source string) {
	s.claim("single", "ReadWriteOnce", "Filesystem", source)
	s.apply(smallVM("pinned",
		"  nodeSelector: {disk: none}\n  disks: [{name: d, mountPath: /d, persistentVolumeClaim: {claimName: single}}]"))
	s.awaitCondition("pinned", v1.ConditionUnmovable, "ClaimNotShared", "claim single")
	s.migrate("away", "pinned", "")
	result, message := s.awaitOutcome("away")
	vmtest.Equal(s.T, "a migration with a ReadWriteOnce claim", result, "Failed Unmovable")
	s.wantContains("its message", message, "claim single", "ReadWriteMany")
	s.kubectl("delete", "neonvm", "pinned")
	s.await("its pod to go", func() bool {
		return s.kubectl("get", "pods", "-l", "vm.neon.tech/runner-of=pinned", "-o", "name") == ""
	})
}
