package vm_test

import (
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestAutoscaling(t *testing.T) {
	h := vmtest.New(t, vmtest.DebianKernel).DetectRaces()
	runIdle(h, "--name", "vm", "--autoscale", "--cpus", "0.25:2", "--memory", "256Mi:2Gi")
	h.WantFailure(h.Try("", "scale", "vm", "--cpus", "1"), 1, "is autoscaled", "bellows autoscale vm")
	h.Await("the boost", func() bool { return vmtest.Decided(h.Explain(), "StartupBoost") })

	h.Sh("vm", "for i in $(seq 20); do fallocate -l 25M /dev/shm/$i; done")
	h.Await("a growth to be confirmed", func() bool { return h.Explain().Size.Memory >= 768*units.MiB })
	before := h.Explain()
	wantStagesInOrder(t, before.Decisions)

	h.Do("migrate", "vm")
	after := h.Explain()
	if after.Size.Memory < before.Size.Memory || after.Decisions[0].Reason != "StartupBoost" ||
		!after.Decisions[0].Decided.Equal(before.Decisions[0].Decided) {
		t.Errorf("the policy's state did not wantSize: %+v", after)
	}
	h.Await("the boost to expire on the target", func() bool {
		return !strings.Contains(h.Explain().CPU.NotSmaller, "boost")
	})

	// The guest gives up what it can, and the rest once it is free.
	h.Do("autoscale", "vm", "--memory", "256Mi:384Mi")
	h.Await("the guest to refuse", func() bool {
		return strings.Contains(h.Explain().Memory.NotSmaller, "could not shrink to 384Mi")
	})
	vmtest.Equal(t, "files", h.Sh("vm", "ls /dev/shm | wc -l; rm /dev/shm/*"), "20")
	h.AwaitMemory(384 * units.MiB)
	vmtest.Equal(t, "OOM kills", h.Explain().Load.OOMKills, 0)

	h.Do("autoscale", "vm", "--off")
	h.Do("scale", "vm", "--memory", "1Gi")
	if vm := h.VM("vm"); vm.Status.Autoscaling != nil || vm.Status.MemorySize.String() != "1Gi" {
		t.Errorf("status after autoscaling was turned off: %+v", vm.Status)
	}
}

func wantStagesInOrder(t *testing.T, decisions []runnerapi.Decision) {
	t.Helper()
	whole := 0
	for _, d := range decisions {
		if d.Signal.IsZero() || d.Confirmed.IsZero() {
			continue
		}
		whole++
		if d.Decided.Before(d.Signal) || d.Granted.Before(d.Decided) || d.Plugged.Before(d.Granted) ||
			d.Confirmed.Before(d.Plugged) {
			t.Errorf("the stages are out of order: %+v", d)
		}
	}
	if whole == 0 {
		t.Errorf("no decision has all its stages: %+v", decisions)
	}
}
