package vm_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// The service's first run ends at once. In its second, the work is done by a child of the
// script's shell that is slow to stop.
const serviceSpec = `
commands:
  - {name: last, sysvInitAction: shutdown, shell: echo shutdown}
  - name: service
    user: app
    sysvInitAction: respawn
    shell: |
      until [ -e /tmp/once ] && [ -e /tmp/program ]; do sleep 0.1; done
      [ -e /tmp/tried ] || { touch /tmp/tried; exit 0; }
      sh -c 'trap "sleep 0.5; echo service stopped; exit" TERM; echo "serving as $(id -un)"; sleep 9999 & wait'
      echo not reached
  - {name: side, sysvInitAction: once, shell: touch /tmp/once}
  - {name: second, sysvInitAction: wait, shell: "echo wait; sleep 1; touch /tmp/initialized; exit 3"}
  - name: first
    sysvInitAction: sysinit
    shell: |
      sleep 0.2
      echo "sysinit as $(id -un)" '$(ü) "\'
      cat /etc/motd
shutdownHook: sleep 0.2; echo hook
files:
  - {filename: motd, content: "copied\n"}
merge: COPY motd /etc/
`

func TestSpecCommandsRunInOrderAndKeepTheVMGoing(t *testing.T) {
	h := vmtest.New(t)
	spec := filepath.Join(t.TempDir(), "spec.yaml")
	h.Check(os.WriteFile(spec, []byte(serviceSpec), 0o600))
	vmtest.Must(h.Command(h.Ctx, "vm-builder", "--src", vmtest.Must(fixture.BusyboxImage(h.Ctx))(t),
		"--dst", "app", "--no-docker",
		"--spec", spec, "--user", "app", "--entrypoint", `["touch", "/tmp/program"]`).Output())(t)

	h.Do("run", "app", "--detach")
	vmtest.Equal(t, "Available", vmtest.Condition(h.VM("app"), v1.ConditionAvailable).Status, "True")
	h.Sh("app", "test -e /tmp/initialized")
	h.AwaitLog("app", "serving")
	h.Do("stop", "app")
	vmtest.Equal(t, "output", h.Do("logs", "app"), `sysinit as root $(ü) "\
copied
wait
bellows: the command "second" ended with exit code 3
serving as app
hook
shutdown
service stopped`)
	vmtest.Equal(t, "phase", h.VM("app").Status.Phase, v1.Succeeded)
}
