//go:build e2e

package full_test

import (
	"flag"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/proto/units"
)

var allocations = flag.Int("allocations", vmtest.Repeats(1, 2),
	"how often TestSuddenAllocationIsNotKilled allocates on each kernel")

const minMemory = 512 * units.MiB

// awaitMinimum waits until the VM is at its minimum, and the host has the rest back.
func awaitMinimum(h *vmtest.Host) {
	h.T.Helper()
	h.AwaitMemory(minMemory)
	qemu := h.QEMU("vm", 1)
	// Beside the guest's pages, this has QEMU's translated code.
	h.Await("QEMU's resident memory to fall", func() bool { return qemu.Resident() < minMemory+128*units.MiB })
}

func TestSuddenAllocationIsNotKilled(t *testing.T) {
	for _, kernel := range []string{"tuned", "debian"} {
		t.Run(kernel, func(t *testing.T) {
			h := vmtest.New(t, "BELLOWS_KERNEL="+kernel)
			h.RunAutoscaled(vmtest.Busybox, "sleep", "9999")
			for range *allocations {
				h.AwaitMemory(minMemory)
				t.Log(h.Sh("vm", vmtest.GuestLoad+" touch 3072"))
			}
			awaitMinimum(h)
			vmtest.Equal(t, "OOM kills", h.Explain().Load.OOMKills, 0)
		})
	}
}

func TestPostgresBuildsALargeValue(t *testing.T) {
	h := vmtest.New(t, tuned)
	h.RunAutoscaled(vmtest.Postgres)
	h.Await("Postgres", func() bool { return h.Try("", "exec", "vm", "--", "pg_isready").Code == 0 })
	h.AwaitMemory(minMemory)
	const query = "select octet_length(repeat(repeat('x', 1000), 800000))"
	vmtest.Equal(t, "length", h.Do("exec", "vm", "--", "psql", "-Atc", query), "800000000")
	awaitMinimum(h)
	vmtest.Equal(t, "OOM kills", h.Explain().Load.OOMKills, 0)
}

func TestFileCache(t *testing.T) {
	h := vmtest.New(t, tuned)
	h.RunAutoscaled(vmtest.Busybox, "sleep", "9999")
	// A hole takes no time to write, and its pages are cached and evicted like any others.
	h.Sh("vm", "truncate -s 2G /once && truncate -s 1536M /again")

	h.Sh("vm", "dd if=/once of=/dev/null bs=1M 2>&1")
	if e := h.Explain(); e.Size.Memory != minMemory || e.Load.Cache < 256*units.MiB {
		t.Errorf("after one pass over a large file the VM has %s, with %s of cache", e.Size.Memory, e.Load.Cache)
	}

	reader := h.Begin("", "exec", "vm", "--", "sh", "-c", `
		refaults() { sed -n 's/^workingset_refault_file //p' /proc/vmstat; }
		pass() { dd if=/again of=/dev/null bs=1M 2>/dev/null; }
		pass
		until before=$(refaults); pass; [ $(($(refaults) - before)) -lt 100 ]; do :; done
		echo fits >/fits
		while [ -e /fits ]; do pass; done`)
	h.Await("a pass with no refaults", func() bool {
		return h.Try("", "exec", "vm", "--", "test", "-e", "/fits").Code == 0
	})
	if e := h.Explain(); !vmtest.Decided(e, "WorkingSet") || e.Size.Memory < 1536*units.MiB ||
		e.Size.Memory > 2560*units.MiB {
		t.Errorf("with a working set of 1536Mi the VM has %s", e.Size.Memory)
	}
	h.Sh("vm", "rm /fits")
	vmtest.Equal(t, "the reader's exit code", reader.Wait().Code, 0)
	// The cache is still full of the file.
	awaitMinimum(h)
}

func TestKernelMemoryAndMemoryLeaks(t *testing.T) {
	h := vmtest.New(t, tuned)
	h.RunAutoscaled(vmtest.Busybox, "sleep", "9999")

	h.Do("autoscale", "vm", "--memory", "512Mi")
	h.Sh("vm", "truncate -s 64M /mapped")
	if got := h.Try("", "exec", "vm", "--", vmtest.GuestLoad, "leak", "/mapped"); got.Code != 137 {
		t.Errorf("a leak at the maximum ended with %d, not SIGKILL: %s", got.Code, got.Stderr)
	}
	h.Await("the kill to be counted", func() bool { return h.Explain().Load.OOMKills == 1 })
	vmtest.Equal(t, "the workload's restarts", h.VM("vm").Status.WorkloadRestartCount, 0)

	// All that is added is movable, so the guest has plenty available, and none of it for pipes.
	h.Do("autoscale", "vm", "--memory", "2Gi:4Gi")
	h.AwaitMemory(2 * units.GiB)
	h.Sh("vm", vmtest.GuestLoad+" pipes 2400")
	vmtest.Equal(t, "OOM kills after 2400Mi of pipes", h.Explain().Load.OOMKills, 1)
}
