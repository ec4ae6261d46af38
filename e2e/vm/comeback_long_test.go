//go:build long

package vm_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const dependentVMs = `
{apiVersion: vm.neon.tech/v1, kind: VirtualMachine, metadata: {name: db}, spec: {restartPolicy: Never,
  network: {publish: [{port: 80, hostPort: PORT}]}, guest: {rootDisk: {image: busybox}, args: [sh, -c, "SCRIPT"]}}}
---
{apiVersion: vm.neon.tech/v1, kind: VirtualMachine, metadata: {name: app, annotations: {vm.neon.tech/depends-on: db}},
  spec: {guest: {rootDisk: {image: busybox}, args: [sh, -c, "SCRIPT"]}}}
`

func TestHostStopsAndStartsVMsInOrder(t *testing.T) {
	h := vmtest.New(t)
	h.Image(vmtest.Busybox)
	taken := vmtest.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	address := taken.Addr().(*net.TCPAddr)
	taken.Close()
	filled := strings.NewReplacer("PORT", fmt.Sprint(address.Port), "SCRIPT", vmtest.SlowShutdown)
	h.DoManifest(filled.Replace(dependentVMs), "run", "--detach")
	foreground := h.Begin("", "run", vmtest.Busybox, "--name", "attached", "--restart", "Always", "--",
		"sh", "-c", vmtest.SlowShutdown)
	h.Await("the third VM", func() bool { return strings.Contains(h.Try("", "logs", "attached").Stdout, "ready") })

	wantParts(t, strings.ReplaceAll(h.Do("host", "stop")+"\n", "attached: stopped\n", ""), "app: stopped\ndb: stopped")
	foreground.Wait()
	wantNoProcess(h)
	wantParts(t, h.Do("logs", "db"), "bye")
	vmtest.Equal(t, "the reason", h.VM("db").Status.Reason(), v1.ReasonTerminated)
	wantParts(t, h.Do("doctor"), "a reboot will not bring back app, db")

	taken = vmtest.Must(net.Listen("tcp", address.String()))(t)
	defer taken.Close()
	vmtest.Equal(t, "the boot", h.Do("host", "start"), "app: starting\ndb: starting")
	h.Await("a second attempt", func() bool { return strings.Count(h.Do("events", "db"), "already in use") > 1 })
	wantParts(t, h.Do("get", "db"), "already in use", "it will be tried again")
	wantParts(t, h.Do("get", "app"), "the VM waits to be started")
	taken.Close()
	h.Do("wait", "app")
	vmtest.Equal(t, "its dependency", h.VM("db").Status.Phase, v1.Running)
	vmtest.Equal(t, "restarts", h.VM("app").Status.RestartCount, 0)
}

func TestVMThatHasMovedIsRestartedOnItsNewHost(t *testing.T) {
	a := vmtest.New(t, vmtest.TunedKernel)
	_, there := a.LAN()
	b, url := a.SecondHost(there)
	a.Do("run", a.Image(vmtest.Busybox), "--name", "vm", "-d", "--memory", "128Mi", "--restart", "Always",
		"--", "sleep", "99999")
	a.Do("migrate", "vm", "--to", url)
	wantNoProcess(a)

	b.Kill(b.Supervisor("vm"))
	b.Do("wait", "vm", "--for", "running")
	vmtest.Equal(t, "restarts", b.VM("vm").Status.RestartCount, 1)
	vmtest.Equal(t, "the shutdown", b.Do("host", "stop", "--suspend"), "vm: suspended")
	vmtest.Equal(t, "the boot", b.Do("host", "start"), "vm: starting")
	b.Await("the VM to be resumed", func() bool { return b.VM("vm").Status.Phase == v1.Running })
	watchers := slices.DeleteFunc(b.Processes(),
		func(p vmtest.Process) bool { return !slices.Contains(p.Args, "watch-vms") })
	vmtest.Equal(t, "watchers", len(watchers), 1)
	t.Logf("the watcher's own memory is %s", watchers[0].Status("RssAnon"))
}
