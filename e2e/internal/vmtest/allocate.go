package vmtest

import (
	"strings"
	"time"
)

// GrantDelay is how long the tests keep memory from a VM that has asked for it.
const GrantDelay = 20 * time.Second

// Allocations are scripts that each take more memory than a VM of 512Mi has, in a way of their own.
var Allocations = map[string]string{
	"page faults":                          GuestLoad + " touch 600",
	"one call":                             GuestLoad + " populate 600",
	"many threads":                         GuestLoad + " threads 600",
	"a read that a signal would cut short": "dd if=/dev/zero of=/dev/null bs=600M count=1 2>&1 | grep '1+0 records in'",
	"shared memory":                        "fallocate -l 600M /dev/shm/large && rm /dev/shm/large",
	"kernel buffers":                       GuestLoad + " pipes 600",
}

// WantAllocationToWait runs a script in the VM vm, which RunAutoscaled has made, and lets the
// VM grow only GrantDelay after it has asked to.
func (h *Host) WantAllocationToWait(script string) {
	h.T.Helper()
	reached, release := h.HoldAt("growing")
	allocation := h.Begin("", "exec", "vm", "--", "sh", "-c", script)
	reached()
	h.Await("the workload to wait or be killed", func() bool {
		e := h.Explain()
		return strings.Contains(e.Memory.NotLarger, "the workload waits") || e.Load != nil && e.Load.OOMKills > 0
	})
	time.Sleep(GrantDelay)
	release()
	if got := allocation.Wait(); got.Code != 0 {
		h.T.Errorf("%s ended with %d: %s", script, got.Code, got.Stderr)
	}
	Equal(h.T, "OOM kills", h.Sh("vm", "grep oom_kill /proc/vmstat"), "oom_kill 0")
}
