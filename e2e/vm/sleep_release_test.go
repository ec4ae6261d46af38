//go:build long

package vm_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
)

func TestASleepingVMMovesBetweenTheReleaseAndToday(t *testing.T) {
	h := vmtest.New(t)
	today, release := h.Bin, vmtest.Must(fixture.Release(h.Ctx, vmtest.Must(vmtest.Root())(t)))(t)
	h.Bin = filepath.Join(h.Home, "bin")
	h.Check(os.CopyFS(h.Bin, os.DirFS(today)))
	install := func(from string, programs ...string) {
		for _, name := range programs {
			h.Check(os.Remove(filepath.Join(h.Bin, name)))
			h.Check(os.WriteFile(filepath.Join(h.Bin, name), vmtest.Must(os.ReadFile(filepath.Join(from, name)))(t), 0o755))
		}
	}
	install(release, "bellows", "bellows-runner", "bellows-agent")
	boot := runWithSecretInMemory(h)
	h.Do("suspend", "busybox")
	vmtest.Equal(t, "the release has left the secret on the disk", savedMemoryHasSecret(h, 1), true)

	install(today, "bellows-runner")
	h.Do("migrate", "busybox")
	vmtest.Equal(t, "the secret is on the disk of today's runner", savedMemoryHasSecret(h, 2), false)
	install(release, "bellows-runner")
	h.Do("migrate", "busybox")
	vmtest.Equal(t, "the boot, back under the release", h.Sh("busybox", bootID), boot)

	h.Do("suspend", "busybox")
	h.Kill(h.Supervisor("busybox"))
	wantNoProcess(h)
	install(today, "bellows", "bellows-runner", "bellows-agent")
	h.Do("resume", "busybox")
	vmtest.Equal(t, "the boot, from the release's files", h.Sh("busybox", bootID), boot)
}
