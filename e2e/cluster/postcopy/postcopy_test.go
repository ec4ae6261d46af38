//go:build e2e && long

// Package postcopy_test moves a guest that outruns the copy of its memory, in a real cluster.
package postcopy_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bellows-vm/bellows/e2e/internal/installed"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// The guest copies one file over another for ever, at a new offset so that every page changes.
const guest = `
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: busy}
spec:
  restartPolicy: Never
  guest:
    cpus: {min: 1, use: 1, max: 1}
    memorySlotSize: 256Mi
    memorySlots: {min: 2, use: 3, max: 4}
    rootDisk: {image: "` + installed.BusyboxVM + `"}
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
	checksum  = "md5sum /dev/shm/held"
	nextRound = "cd /dev/shm; rm -f rounds; until [ -e rounds ]; do usleep 100000; done"
)

func TestGuestThatOutrunsTheCopy(t *testing.T) {
	c := up(t)
	c.apply(guest)
	c.kubectl("wait", "virtualmachines.vm.neon.tech/busy", "--for=condition=Available", "--timeout=3m")
	c.sh(nextRound)
	want, first := c.sh(checksum), c.vm().Status
	wantIntact := func() {
		t.Helper()
		c.sh(nextRound)
		if got := c.sh(checksum); got != want {
			t.Fatalf("the checksum is %q, and was %q", got, want)
		}
	}

	c.migrate("without", "maxBandwidth: 4Mi, completionTimeout: 20")
	if m := c.outcome("without", "TimedOut"); m.Info.PostCopy || m.Info.RAM.Transferred == 0 ||
		c.vm().Status.PodName != first.PodName {
		t.Fatalf("without post-copy: %+v", m)
	}
	wantIntact()

	// The second move starts from a QEMU that arrived by post-copy.
	for _, name := range []string{"there", "back"} {
		from := c.vm().Status.Node
		c.migrate(name, "maxBandwidth: 16Mi, allowPostCopy: true")
		if m := c.outcome(name, "Completed"); !m.Info.PostCopy || m.Info.Status != "completed" || m.TargetNode == from {
			t.Fatalf("with post-copy: %+v", m)
		}
		c.kubectl("wait", "virtualmachines.vm.neon.tech/busy",
			"--for=jsonpath={.status.podName}="+c.migration(name).TargetPodName)
		wantIntact()
	}

	// On a slow link post-copy lasts long enough to be cut short.
	source := c.vm().Status.Node
	shape := func(args ...string) {
		_, err := installed.Output(c.Command(c.ctx, source, append([]string{"tc", "qdisc"}, args...)...))
		c.check(err)
	}
	shape("add", "dev", "eth0", "root", "tbf", "rate", "200mbit", "burst", "256k", "latency", "50ms")
	c.migrate("slow", "")
	c.outcome("slow", "PauseTooLong")
	wantIntact()

	c.migrate("cut", "maxBandwidth: 16Mi, allowPostCopy: true")
	c.kubectl("wait", "virtualmachinemigrations.vm.neon.tech/cut",
		"--for=jsonpath={.status.info.status}=post-copy", "--timeout=2m")
	c.kubectl("wait", "pod/"+c.migration("cut").TargetPodName,
		`--for=jsonpath={.metadata.labels.vm\.neon\.tech/name}=busy`, "--timeout=0")
	c.check(c.KillNode(source))
	c.outcome("cut", "PostCopyFailed")
	c.kubectl("wait", "virtualmachines.vm.neon.tech/busy", "--for=jsonpath={.status.phase}=Failed", "--timeout=1m")
}

type cluster struct {
	*installed.Cluster
	t   *testing.T
	ctx context.Context
}

func up(t *testing.T) *cluster {
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	t.Cleanup(cancel)
	c := &cluster{t: t, ctx: ctx}
	root, err := filepath.Abs("../../..")
	c.check(err)
	// Shorter than t.TempDir, as sockets go in it.
	dir, err := os.MkdirTemp("", "postcopy")
	c.check(err)
	t.Cleanup(func() { _ = os.Remove(dir) })
	c.Cluster, err = installed.Up(ctx, root, filepath.Join(dir, "c"), false)
	c.check(err)
	t.Cleanup(func() { c.check(c.Down()) })
	return c
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) kubectl(args ...string) {
	c.t.Helper()
	_, err := installed.Output(c.Kubectl(c.ctx, args...))
	c.check(err)
}

func (c *cluster) apply(manifest string) {
	c.t.Helper()
	cmd := c.Kubectl(c.ctx, "apply", "-f", "-")
	cmd.Stdin = strings.NewReader(manifest)
	_, err := installed.Output(cmd)
	c.check(err)
}

func (c *cluster) sh(script string) string {
	c.t.Helper()
	out, err := installed.Output(c.Bellows(c.ctx, "exec", "busy", "--", "sh", "-c", script))
	c.check(err)
	return out
}

func (c *cluster) vm() (vm v1.VirtualMachine) {
	c.t.Helper()
	c.check(c.Client.Get(c.ctx, client.ObjectKey{Namespace: "default", Name: "busy"}, &vm))
	return vm
}

func (c *cluster) migrate(name, spec string) {
	c.t.Helper()
	c.apply(fmt.Sprintf("apiVersion: vm.neon.tech/v1\nkind: VirtualMachineMigration\nmetadata: {name: %s}\nspec: "+
		"{vmName: busy, %s}", name, spec))
}

func (c *cluster) migration(name string) v1.VirtualMachineMigrationStatus {
	c.t.Helper()
	var m v1.VirtualMachineMigration
	c.check(c.Client.Get(c.ctx, client.ObjectKey{Namespace: "default", Name: name}, &m))
	return m.Status
}

// outcome waits for a migration to end, which it must for that reason.
func (c *cluster) outcome(name, reason string) v1.VirtualMachineMigrationStatus {
	c.t.Helper()
	m := c.migration(name)
	for ; !m.Phase.Ended(); m = c.migration(name) {
		time.Sleep(200 * time.Millisecond)
	}
	why := meta.FindStatusCondition(m.Conditions, v1.ConditionComplete)
	c.t.Logf("%s: %s: %s: %+v", name, why.Reason, why.Message, m.Info)
	if why.Reason != reason {
		c.t.Fatalf("%s should have ended with %s", name, reason)
	}
	return m
}
