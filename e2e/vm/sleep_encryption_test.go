package vm_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const secretInMemory = "hunter2-in-memory"

// runWithSecretInMemory returns the VM's boot.
func runWithSecretInMemory(h *vmtest.Host) string {
	runIdle(h, "--memory", "128Mi")
	return h.Sh("busybox", "yes "+secretInMemory+" | head -1000 >/dev/shm/secret; "+bootID)
}

func snapshotHasSecret(h *vmtest.Host, runner int) bool {
	saved := vmtest.Must(os.ReadFile(filepath.Join(h.RunnerDir("busybox", runner), runnerapi.SleepMemoryFile)))(h.T)
	return bytes.Contains(saved, []byte(secretInMemory))
}

func TestSnapshotIsEncryptedWithAKeyOutsideTheHome(t *testing.T) {
	state := t.TempDir()
	h := vmtest.New(t, "BELLOWS_SLEEP_KEY=", "XDG_STATE_HOME="+state)
	boot := runWithSecretInMemory(h)
	h.Do("suspend", "busybox")
	vmtest.Equal(t, "the secret is on the disk", snapshotHasSecret(h, 1), false)
	h.Do("migrate", "busybox")
	vmtest.Equal(t, "the secret is on the target's disk", snapshotHasSecret(h, 2), false)

	h.Kill(h.Supervisor("busybox"))
	wantNoProcess(h)
	key := filepath.Join(state, "bellows", "sleep.key")
	h.Check(os.Rename(key, key+".away"))
	h.Do("resume", "busybox", "--wait=false")
	h.Await("status to ask for the key", func() bool {
		failure := vmtest.Condition(h.VM("busybox"), v1.ConditionSleepFailed)
		return failure.Reason == runnerapi.ReasonNotWoken && strings.Contains(failure.Message, key)
	})
	h.Check(os.Rename(key+".away", key))
	vmtest.Equal(t, "the boot and the secret", h.Sh("busybox", bootID+"; head -1 /dev/shm/secret"),
		boot+"\n"+secretInMemory)

	h.Check(os.WriteFile(key, nil, 0o600))
	h.WantFailure(h.Try("", "suspend", "busybox"), 1, "was not suspended", key)
}
