//go:build long

package vm_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
)

const jobAndService = `
name: p
services:
  job:
    image: busybox
    command: [sh, -c, "echo run >> /data/runs"]
    volumes: ["data:/data"]
  app:
    image: busybox
    command: [sh, -c, "touch /tmp/up; exec sleep 9999"]
    restart: always
    stop_grace_period: 0s
    healthcheck: {test: "test -e /tmp/up"}
    user: app
    working_dir: /tmp/work
    stop_signal: SIGINT
    ports: ["127.0.0.1::80"]
    volumes: ["data:/data"]
    depends_on: {job: {condition: service_completed_successfully}}
networks: {default: {internal: true}}
volumes: {data: }
`

func TestApplyOrdersFailsAndPrunes(t *testing.T) {
	h := vmtest.New(t)
	h.Image(vmtest.Busybox)
	p := newProject(h, jobAndService)
	wantParts(t, h.Do(p.edit()...), "p-job: completed\np-app: created")
	vmtest.Equal(t, "a second apply", h.Do(p.edit()...), "p-job: unchanged\np-app: unchanged")
	vmtest.Equal(t, "the guest", h.Sh("p-app", "touch /tmp/root-file; sync; id -un; pwd"), "app\n/tmp/work")

	before := h.VM("p-app").Generation
	refused := h.Try("", p.edit("app:\n    image: busybox", "app:\n    image: oci:/none")...)
	wantParts(t, refused.Stderr, "nothing is changed")
	vmtest.Equal(t, "the generation", h.VM("p-app").Generation, before)

	failed := h.Try("", p.edit("oci:/none", "busybox", "exec sleep 9999", "echo broken; exit 3")...)
	vmtest.Equal(t, "the exit code", failed.Code, 1)
	wantParts(t, failed.Stderr, "crash loop", "  broken\n", "bellows rollback p-app")
	wantParts(t, h.Try("", "wait", "p-app").Stderr, "crash loop")
	h.Do("rollback", "p-app")
	h.Sh("p-app", "test -e /tmp/root-file")

	renamed := p.edit("  app:", "  web:", "echo broken; exit 3", "exec sleep 9999")
	wantParts(t, h.Try("", renamed...).Stderr, `volume "p.data" is in use`)
	wantParts(t, h.Do(append(renamed, "--prune")...), "p-app: removed", "its data stays in the volume p.data")
	vmtest.Equal(t, "the job's runs", h.Sh("p-web", "cat /data/runs"), "run")

	h.Do("stop", "p-web")
	h.WantFailure(h.Try("", "wait", "p-web"), 1, "it has stopped")
	wantParts(t, h.Do("start", "p-web", "--wait"), "p-web: ready")
	h.Do("suspend", "p-web")
	h.Do("wait", "p-web")
	wantParts(t, h.Do(p.edit("touch /tmp/up", "touch /tmp/up /tmp/again")...), "p-web: restarted", "p-web: ready")
	wantParts(t, h.Try("", "run", "busybox", "--wait", "--", "sh", "-c", "echo oh; exit 3").Stderr, "is not ready", "  oh")
}

func TestApplyPostgresAndClient(t *testing.T) {
	h := vmtest.New(t)
	example := vmtest.Must(os.ReadFile(filepath.Join(vmtest.Must(vmtest.Root())(t), "examples", "compose.yaml")))(t)
	p := newProject(h, string(example))
	h.Do(p.edit("postgres:17", h.Image(vmtest.Postgres), ":5432:5432", "::5432")...)
	h.AwaitLog("shop-client", "\n3\n")
}

const releasedManifest = `
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: old}
spec:
  terminationGracePeriodSeconds: 0
  guest:
    cpus: {min: 1, use: 1, max: 2}
    rootDisk: {image: app}
    args: [sleep, "9999"]
  disks: [{name: s, mountPath: /s, watch: true, secret: {secretName: s}}]
---
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: first}}
`

func TestApplyKeepsTheDataOfAVMFromTheRelease(t *testing.T) {
	h, _, current := hostWithRelease(t)
	busybox := vmtest.Must(fixture.BusyboxImage(h.Ctx))(t)
	h.Check(h.BuildImage(h.Ctx, busybox, "app"))
	h.DoManifest(releasedManifest, "run", "--detach")
	h.Sh("old", "echo kept > /on-root; sync")
	install(h, current, hostPrograms...)

	p := newProject(h, releasedManifest)
	vmtest.Equal(t, "the first apply", h.Do(p.edit()...), "old: unchanged")
	wantParts(t, h.Do(p.edit("k: first", "k: second")...), "old: changed in place")
	h.Await("the new Secret", func() bool { return h.Sh("old", "cat /s/k") == "second" })
	wantParts(t, h.Do("rollback", "old"), "old: changed in place")
	h.Await("the old Secret", func() bool { return h.Sh("old", "cat /s/k") == "first" })
	wantParts(t, h.Do(p.edit("9999", "8888")...), "old: restarted")
	wantParts(t, h.Do(p.edit("use: 1", "use: 2")...), "old: changed in place")
	vmtest.Equal(t, "the guest", h.Sh("old", "nproc; cat /on-root /s/k"), "2\nkept\nsecond")

	h.Check(h.BuildImage(h.Ctx, withVolumes(h), "app"))
	h.WantFailure(h.Try("", p.edit()...), 1, "its data in /data is on the root disk")
	h.Check(h.BuildImage(h.Ctx, busybox, "other"))
	volume := regexp.MustCompile(`old-root-\w+`).FindString(h.Do(p.edit("image: app", "image: other")...))
	wantParts(t, h.Try("", "run", "other", "-v", volume+":/old", "--", "cat", "/old/on-root").Stdout, "kept")
}

const withPassword = `
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: vm}
spec:
  guest:
    memorySlotSize: 128Mi
    rootDisk: {image: busybox}
    stopSignal: SIGUSR1
    args: [sh, -c, "trap 'echo bye $P; exit' USR1; touch /dev/shm/up; sleep 9999 & wait"]
    readinessProbe: {exec: {command: [test, -e, /dev/shm/up]}}
    env: [{name: P, valueFrom: {secretKeyRef: {name: s, key: k}}}]
---
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: first}}
`

func TestApplyAfterAnUpdateAndTwoRollbacks(t *testing.T) {
	h := vmtest.New(t)
	h.Image(vmtest.Busybox)
	p := newProject(h, withPassword)
	h.Do(p.edit()...)
	apply := p.edit("first", "second")
	h.DoManifest(p.text, "update", "vm")
	// Neither of these is a boot.
	h.Do("migrate", "vm")
	h.Do("suspend", "vm")
	h.Kill(h.Supervisor("vm"))
	h.Do("start", "vm", "--wait")
	wantParts(t, h.Do(apply...), "Secret/s in the environment: changed (hidden)", "vm: restarted")
	vmtest.Equal(t, "a second apply", h.Do(apply...), "vm: unchanged")

	h.Do(p.edit("second", "third")...)
	h.Do("rollback", "vm")
	h.Do("rollback", "vm")
	h.DoManifest(withPassword, "update", "vm")
	h.Do("restart", "vm", "--wait")
	vmtest.Equal(t, "an apply after a restart", h.Do(p.edit("third", "first")...), "vm: unchanged")
	vmtest.Equal(t, "the log", h.Do("logs", "vm"), "bye first\nbye second\nbye third\nbye second\nbye third")
}
