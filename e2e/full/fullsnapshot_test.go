//go:build e2e

package full_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/chaos"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestOnFullStorageASnapshotFailsAndTheVMRunsOn(t *testing.T) {
	h := vmtest.New(t, tuned)
	image, ballast := h.Image(vmtest.Busybox), smallStorage(h, "snapshots")+"/ballast"
	h.Do("run", image, "--name", "vm", "-d", "--memory", "128Mi", "-v", "data:/data", "--", "sleep", "9999")
	boot := h.Sh("vm", "echo saved >/data/f; "+vmtest.BootID)
	fill(h, ballast)
	// With no space it cannot begin, and with some it fails while it copies memory.
	for _, free := range []units.Bytes{0, 40 * units.MiB} {
		h.Check(os.Truncate(ballast, int64(chaos.StorageSize-free)))
		h.WantFailure(h.Try("", "snapshot", "create", "vm", "snap"), 1, "no space left")
		h.WantFailure(h.Try("", "branch", "vm", "dev"), 1, "no space left")
		vmtest.Equal(t, "the boot", h.Sh("vm", vmtest.BootID), boot)
		vmtest.Equal(t, "the files beside the ballast", len(vmtest.Must(os.ReadDir(filepath.Dir(ballast)))(t)), 1)
	}

	// A snapshot on another file system cannot be linked, and is copied.
	h.Check(os.Remove(ballast))
	h.Do("branch", "vm", "dev")
	vmtest.Equal(t, "the branch's data", h.Sh("dev", "sync; echo 3 >/proc/sys/vm/drop_caches; cat /data/f"), "saved")
}

func TestOnFullStorageARestoreIsRefusedAndTheVMRunsOn(t *testing.T) {
	h := vmtest.New(t, tuned)
	image, ballast := h.Image(vmtest.Busybox), smallStorage(h, "vms")+"/ballast"
	h.Do("run", image, "--name", "vm", "-d", "--memory", "128Mi", "--", "sleep", "9999")
	h.Do("snapshot", "create", "vm", "snap", "--disks-only")
	boot := h.Sh("vm", "sync; "+vmtest.BootID)
	fill(h, ballast)
	h.Check(os.Truncate(ballast, vmtest.Must(os.Stat(ballast))(t).Size()-int64(6*units.MiB)))
	h.WantFailure(h.Try("", "snapshot", "restore", "vm", "snap"), 1, `VM "vm" is unchanged`, "no space left")
	h.Check(os.Remove(ballast))
	vmtest.Equal(t, "the boot", h.Sh("vm", vmtest.BootID), boot)
	h.Do("rm", "--force", "vm")
}
