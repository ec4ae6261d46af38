//go:build long

package vm_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/pgbench"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// twoHosts are a source with Postgres on a volume, under pgbench, and a target.
type twoHosts struct {
	a, b        *vmtest.Host
	here, there vmtest.Machine
	url         string
	client      *pgbench.Client
}

func newTwoHosts(t *testing.T) *twoHosts {
	w := &twoHosts{a: vmtest.New(t, vmtest.TunedKernel)}
	w.here, w.there = w.a.LAN()
	w.b, w.url = w.a.SecondHost(w.there)
	w.a.Do("volume", "create", "data", "--size", "1Gi")
	w.a.Do("run", w.a.Image(vmtest.Postgres), "--name", "db", "-d", "--memory", "512Mi", "--disk-size", "1Gi",
		"-v", "data:/var/lib/postgresql/15", "-p", "15432:5432", "--entrypoint", "sh", "--", "-c",
		`cd /var/lib/postgresql; [ -e 15/data ] || { cp -a data 15/new && sync && mv 15/new 15/data; }
		exec postgres -D 15/data`)
	server := pgbench.Server{Host: "127.0.0.1", Port: 15432, Wrapper: w.here.Wrapper}
	w.a.Check(server.Init(w.a.Ctx))
	w.client = vmtest.Must(server.Start(w.a.Ctx))(t)
	t.Cleanup(w.client.Close)
	return w
}

func TestMoveUnderPgbench(t *testing.T) {
	w := newTwoHosts(t)
	t.Log(w.a.Do("migrate", "db", "--to", w.url))
	wantNoTrace(w.a)
	w.b.WantEveryCommit(w.client)
	wantNoProcess(w.a)
}

func killSSH(w *twoHosts) {
	for _, p := range w.a.Processes() {
		if p.Args[0] == "ssh" {
			w.a.Kill(p)
		}
	}
}

func TestAFailedMoveLeavesOneVMWithAllItsData(t *testing.T) {
	t.Parallel()
	type outcome struct{ onTarget, rebooted bool }
	stays, rebootsHere, rebootsThere := outcome{}, outcome{rebooted: true}, outcome{true, true}
	cutLink := func(w *twoHosts) { w.here.Sh("ip link set lan down") }
	killSource := func(w *twoHosts) { w.a.Kill(w.a.Supervisor("db")) }
	killTarget := func(w *twoHosts) { w.b.Kill(w.b.Supervisor("db")) }
	killTargetRunner := func(w *twoHosts) { w.b.Kill(w.b.Runner("db", 1)) }
	for name, c := range map[string]struct {
		point string
		fault func(*twoHosts)
		want  outcome
	}{
		"ssh dies during the copy":            {"source-copying-disk", killSSH, stays},
		"the network fails during the copy":   {"source-copying-memory", cutLink, stays},
		"the target dies in the pause":        {"source-paused", killTarget, stays},
		"the source dies during the copy":     {"source-copying-memory", killSource, rebootsHere},
		"the commit is lost":                  {"source-marked", killSSH, rebootsHere},
		"the target's runner dies with it":    {"target-committed", killTargetRunner, rebootsHere},
		"the target dies with it":             {"target-committed", killTarget, rebootsHere},
		"the target's runner dies after it":   {"target-promoted", killTargetRunner, rebootsThere},
		"the target dies before it confirms":  {"move-arrived", killTarget, rebootsThere},
		"the confirmation is lost":            {"move-arrived", killSSH, outcome{onTarget: true}},
		"the source dies before it cleans up": {"move-taken", killSource, outcome{onTarget: true}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newTwoHosts(t)
			at := w.a
			if strings.HasPrefix(c.point, "target-") || c.point == "move-arrived" {
				at = w.b
			}
			bootID := "cat /proc/sys/kernel/random/boot_id"
			before := w.a.Sh("db", bootID)
			reached, release := at.HoldAt(c.point)
			move := w.a.Begin("", "migrate", "db", "--to", w.url)
			reached()
			c.fault(w)
			if c.point == "move-arrived" {
				// The source must not boot its own copy while it waits to be told.
				w.a.Await("the source to give up", func() bool {
					vm, err := w.a.Get(w.a.Ctx, "db")
					return err != nil || vm.Status.Phase.Ended()
				})
			}
			release()
			got := move.Wait()
			t.Log(got.Stderr)
			vmtest.Equal(t, "exit code", got.Code, 1)
			w.here.Sh("ip link set lan up")

			has, lacks := w.a, w.b
			if c.want.onTarget {
				has, lacks = lacks, has
			}
			lacks.Await("the other copy to be removed", func() bool {
				_ = lacks.Try("", "start", "db")
				return lacks.Do("ls", "-o", "name") == "" && !strings.Contains(lacks.Do("volume", "ls"), "data")
			})
			has.Do("start", "db")
			has.Await("Postgres", func() bool { return has.Try("", "exec", "db", "--", "pg_isready").Code == 0 })
			vmtest.Equal(t, "whether it has rebooted", has.Sh("db", bootID) != before, c.want.rebooted)
			vmtest.Equal(t, "phase", has.VM("db").Status.Phase, v1.Running)
			if c.want == stays {
				has.WantEveryCommit(w.client)
				return
			}
			// One transaction may have been committed and not acknowledged.
			acknowledged := len(vmtest.Must(w.client.AwaitLoss(w.a.Ctx))(t))
			rows, _ := strconv.Atoi(has.Do("exec", "db", "--", "psql", "-Atc", "select count(*) from pgbench_history"))
			if !slices.Contains([]int{acknowledged, acknowledged + 1}, rows) || rows == 0 {
				t.Errorf("there are %d rows, and %d commits were acknowledged", rows, acknowledged)
			}
		})
	}
}

func TestAMoveTakesOutboundConnectionsFilesAndReadOnlyVolumes(t *testing.T) {
	a := vmtest.New(t, vmtest.TunedKernel)
	here, there := a.LAN()
	b, url := a.SecondHost(there)
	// passt needs a default route, which leads nowhere, and asks the host's resolver.
	here.Sh("ip route add default via " + there.IPv4)
	there.Sh("ip route add default via " + here.IPv4)
	resolvConf := filepath.Join(a.Home, "resolv.conf")
	a.Check(os.WriteFile(resolvConf, []byte("nameserver "+there.IPv4+"\n"), 0o644))
	there.Serve("dns", there.IPv4)
	there.Serve("serve", "7")
	a.Wrapper = append(a.Wrapper, "unshare", "--mount", "sh", "-ec",
		`mount --bind "$0" /etc/resolv.conf; exec "$@"`, resolvConf)

	a.Do("run", a.Image(vmtest.Busybox), "--rm", "-v", "maps:/maps", "--", "sh", "-c", "echo maps >/maps/file")
	a.DoManifest(`{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {file: "secret\n"}}
---
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: vm}
spec:
  network: {outbound: true, private: [{name: shop}]}
  guest:
    rootDisk: {image: busybox}
    args: [sh, -c, 'mkfifo /ask; trap exit TERM; nc outside.test 7 0<>/ask & wait']
  disks:
    - {name: maps, mountPath: /maps, persistentVolumeClaim: {claimName: maps, readOnly: true}}
    - {name: key, mountPath: /key, secret: {secretName: key}}
`, "run", "-d")
	a.Sh("vm", "until [ -p /ask ]; do usleep 10000; done; echo before >/ask")
	a.AwaitLog("vm", here.IPv4+" before")

	runIdle(a, "--network", "shop")
	a.WantFailure(a.Try("", "migrate", "vm", "--to", url), 1, `VM "busybox" runs on its private network shop`)
	a.Do("stop", "busybox")
	a.Do("migrate", "vm", "--to", url, "--allow-post-copy")
	b.Sh("vm", "echo after >/ask")
	b.AwaitLog("vm", here.IPv4+" after")
	b.Do("restart", "vm")
	vmtest.Equal(t, "the files", b.Sh("vm", "cat /maps/file /key/file"), "maps\nsecret")
	if volumes := a.Do("volume", "ls"); !strings.Contains(volumes, "maps") {
		t.Errorf("the old host has lost its read-only volume:\n%s", volumes)
	}
	wantNoProcess(a)
}
