package vm_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	oci "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// withHealthCheck returns the source of a busybox that is healthy while /healthy has the value of $PASSWORD.
func withHealthCheck(h *vmtest.Host, check oci.HealthConfig) string {
	check.Test = []string{"CMD-SHELL", `test -e /healthy && test "$(cat /healthy)" = "$PASSWORD"`}
	image := imageOf(h.T, vmtest.Must(fixture.BusyboxImage(h.Ctx))(h.T))
	return sourceOf(h, vmtest.Must(mutate.Config(image, oci.Config{Env: []string{"PATH=/bin"}, Healthcheck: &check}))(h.T))
}

func awaitFailingCheck(h *vmtest.Host, vm string) {
	h.Await("the check to fail", func() bool {
		return strings.Contains(vmtest.Condition(h.VM(vm), v1.ConditionAvailable).Message, "probe fails: exit code 1")
	})
	if list := h.Do("ls"); !strings.Contains(list, v1.ReasonNotReady) {
		h.T.Errorf("ls does not show that the check fails:\n%s", list)
	}
}

func awaitReady(h *vmtest.Host) {
	h.Await("readiness", func() bool { return vmtest.Condition(h.VM("vm"), v1.ConditionAvailable).Status == "True" })
}

const withReferences = `
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: vm}
spec:
  terminationGracePeriodSeconds: 0
  guest:
    memorySlotSize: 128Mi
    rootDisk: {image: "IMAGE"}
    args: [sleep, "9999"]
    envFrom: [{prefix: APP_, configMapRef: {name: settings}}]
    env:
      - {name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}
      - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
---
`

const settings = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {MODE: one}}"

func TestVariablesFromSecretsAndTheImagesHealthCheck(t *testing.T) {
	h := vmtest.New(t)
	// The interval is so long that only the checks of a starting workload can make it ready.
	manifest := strings.Replace(withReferences, "IMAGE", withHealthCheck(h, oci.HealthConfig{Interval: time.Hour}), 1) +
		settings
	h.WantFailure(h.Try(manifest, "run", "-d", "-f", "-"), 1, "spec.guest.env[0].valueFrom needs Secret/db")
	const first, second = "hunter2 $a 'é'", "hunter2\nagain"
	vmtest.Equal(t, "the exit code", h.Try(first, "secret", "create", "db", "--from-file", "password=-").Code, 0)
	h.WantFailure(h.Try("", "secret", "create", "db", "--from-literal", "a=b"), 1, "--replace")
	h.WantFailure(h.Try(strings.Replace(manifest, "key: password", "key: pass", 1), "validate", "-f", "-"), 1,
		`Secret/db has no key "pass"`)
	h.DoManifest(manifest, "run", "--detach")
	vmtest.Equal(t, "Available", vmtest.Condition(h.VM("vm"), v1.ConditionAvailable).Status, "False")
	const show = `echo "$NAME|$APP_MODE|$PASSWORD"`
	vmtest.Equal(t, "the variables", h.Sh("vm", show), "vm|one|"+first)
	awaitFailingCheck(h, "vm")
	h.Sh("vm", `echo "$PASSWORD" >/healthy`)
	awaitReady(h)

	h.Do("secret", "create", "db", "--replace", "--from-literal", "password="+second)
	h.DoManifest(strings.Replace(settings, "one", "two", 1), "update", "vm")
	h.Do("stop", "vm", "--force")
	h.Do("start", "vm")
	vmtest.Equal(t, "the variables after a boot", h.Sh("vm", show), "vm|two|"+second)

	shown := h.Do("get", "vm", "-o", "yaml") + h.Do("secret", "ls") + h.Do("secret", "ls", "-o", "json")
	for _, p := range h.Processes() {
		shown += strings.Join(p.Args, " ") + vmtest.ProcFile(p.PID, "environ")
	}
	if strings.Contains(shown, "hunter2") {
		t.Errorf("the Secret is shown:\n%s", shown)
	}
	found, _ := exec.Command("grep", "-rlF", "--exclude=*.qcow2", "--exclude-dir=files", "--devices=skip", "hunter2",
		filepath.Join(h.Home, "vms")).Output()
	vmtest.Equal(t, "other files with the Secret", string(found), "")

	h.Do("secret", "rm", "db")
	h.Do("branch", "vm", "copy", "--disks-only")
	vmtest.Equal(t, "the variables of a branch", h.Sh("copy", show), "copy|two|"+second)
}
