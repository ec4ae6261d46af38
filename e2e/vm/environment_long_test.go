//go:build long

package vm_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	oci "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestAHealthCheckAndVariablesThroughMigrationSleepAndBackup(t *testing.T) {
	h := vmtest.New(t, password, "BELLOWS_REPOSITORY="+t.TempDir())
	image := withHealthCheck(h, oci.HealthConfig{Interval: 300 * time.Millisecond, Retries: 2})
	h.Do("secret", "create", "db", "--from-literal", "password=one")
	h.DoManifest(strings.Replace(withReferences, "IMAGE", image, 1)+settings, "run", "--detach")
	const heal = `echo "$PASSWORD" >/healthy; sync; cat /healthy`
	h.Sh("vm", heal)
	awaitReady(h)
	h.Do("secret", "rm", "db")
	h.Do("migrate", "vm")
	h.Sh("vm", "rm /healthy")
	awaitFailingCheck(h, "vm")
	vmtest.Equal(t, "the variable after a migration", h.Sh("vm", heal), "one")
	awaitReady(h)
	h.Do("suspend", "vm", "--after-idle", "3s")
	h.Await("the VM to sleep in spite of its checks", func() bool { return h.VM("vm").Status.Phase == v1.Sleeping })
	h.Do("resume", "vm")
	awaitReady(h)
	h.Do("stop", "vm", "--force")
	h.Do("backup", "vm", "b")
	h.Do("rm", "vm")
	h.Do("restore", "b")
	vmtest.Equal(t, "the variables after a restore", h.Sh("vm", "echo $PASSWORD $APP_MODE"), "one one")
	h.Do("rm", "--force", "vm")

	file := filepath.Join(t.TempDir(), "env")
	h.Check(os.WriteFile(file, []byte("\ufeffA=file\r\nB='b'"), 0o600))
	runArgs := []string{"run", image, "-d", "--name", "off", "--memory", "128Mi", "--no-healthcheck", "-e", "A=flag"}
	h.Do(append(runArgs, "--env-file", file, "--", "sleep", "9999")...)
	vmtest.Equal(t, "Available", vmtest.Condition(h.VM("off"), v1.ConditionAvailable).Status, "True")
	vmtest.Equal(t, "the variables of a file", h.Sh("off", "echo $A $B"), "flag 'b'")
}

func TestUpgradeKeepsTheSecretsOfAVM(t *testing.T) {
	h, _, current := hostWithRelease(t)
	h.Check(h.BuildImage(h.Ctx, vmtest.Must(fixture.BusyboxImage(h.Ctx))(t), "busybox"))
	h.DoManifest(`{apiVersion: vm.neon.tech/v1, kind: VirtualMachine, metadata: {name: vm}, spec: {
  guest: {memorySlotSize: 256Mi, rootDisk: {image: busybox}, args: [sleep, "9999"]},
  disks: [{name: s, mountPath: /s, watch: true, secret: {secretName: secret}}]}}
`+secretOf("old"), "run", "--detach")
	install(h, current, hostPrograms...)
	memory := "/dev/shm/bellows-secrets-" + string(h.VM("vm").UID)
	vmtest.Equal(t, "the copy", string(vmtest.Must(os.ReadFile(filepath.Join(h.Home, "vms/vm/files/s/a")))(t)), "old")
	h.DoManifest(secretOf("new"), "update", "vm")
	h.Await("the release's runner to see the update", func() bool { return h.Sh("vm", "cat /s/a") == "new" })
	h.Do("stop", "vm", "--force")
	h.Check(os.RemoveAll(memory)) // as a reboot does
	h.Do("start", "vm")
	vmtest.Equal(t, "the Secret", h.Sh("vm", "stat -Lc %a /s/a; cat /s/a"), "644\nnew")
}
