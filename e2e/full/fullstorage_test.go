//go:build e2e

package full_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestOnFullStorageACommandThatFailsChangesNothing(t *testing.T) {
	h := vmtest.New(t, tuned)
	image, ballast := h.Image(vmtest.Busybox), filepath.Join(smallStorage(h, "vms"), "ballast")
	run := h.Begin("", "run", image, "--name", "vm", "--memory", "128Mi:256Mi", "--", "sh", "-c",
		"echo ready; until test -e /dev/shm/go; do usleep 50000; done; seq 9999; "+
			"seq 999999 | dd of=/f conv=fsync; exec sleep 9999")
	h.AwaitLog("vm", "ready")
	h.Sh("vm", "touch /dev/shm/warm; sync")
	fill(h, ballast)

	h.WantFailure(h.Try("", "scale", "vm", "--memory", "256Mi"), 1, "is unchanged", "no space left")
	h.WantFailure(h.Try("", "suspend", "vm"), 1, "is unchanged", "no space left")
	vm := h.VM("vm")
	vmtest.Equal(t, "the spec is as it was",
		vm.Generation == 1 && vm.Spec.Guest.MemorySlots.Use == 1 && vm.Spec.Sleep == nil, true)

	start := h.Begin("", "exec", "vm", "--", "touch", "/dev/shm/go")
	h.Await("the guest to be paused", func() bool { return strings.Contains(h.Do("ls"), "StorageFull") })
	vmtest.Equal(t, "available", vmtest.Condition(h.VM("vm"), v1.ConditionAvailable).Status, metav1.ConditionFalse)
	h.WantFailure(h.Try("", "stop", "vm"), 1, "cannot shut down", "until there is free space", "--force")
	vmtest.Equal(t, "stop --force", h.Do("stop", "--force", "vm"), "vm: the VM was powered off")
	start.Wait()
	h.WantFailure(run.Wait(), 1, "incomplete", "no space left")
	h.Check(os.Remove(ballast))
	h.Do("rm", "vm")
}
