package vmtest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// GuestLoad is where CopyGuestLoad puts the program e2e/internal/guestload.
const GuestLoad = "/tmp/guestload"

var guestLoad = sync.OnceValues(func() ([]byte, error) {
	if Kit != "" {
		return os.ReadFile(filepath.Join(Kit, preparedDir, "guestload"))
	}
	path := filepath.Join(scratch, "guestload")
	cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o",
		path, "github.com/bellows-vm/bellows/e2e/internal/guestload")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("go build: %w: %s", err, out)
	}
	return os.ReadFile(path)
})

// RunAutoscaled runs the VM vm, from 0.25 to 2 CPUs and from 512Mi to 4Gi with no swap. It
// has the defaults, but shrinks sooner and has no boost.
func (h *Host) RunAutoscaled(image string, args ...string) {
	h.T.Helper()
	manifest := fmt.Sprintf(`
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: vm}
spec:
  autoscaling:
    cpu: {shrinkAfter: 2s}
    memory: {shrinkAfter: 1s}
    startupBoost: {duration: 0s}
  guest:
    cpus: {min: 0.25, use: 1, max: 2}
    memorySlotSize: 128Mi
    memorySlots: {min: 4, max: 32}
    rootDisk: {image: %s, size: 4Gi}
    args: %s
`, h.Image(image), Must(json.Marshal(args))(h.T))
	h.feed(manifest, "run", "--detach", "-f", "-")
	h.CopyGuestLoad()
	h.T.Cleanup(func() {
		if h.T.Failed() {
			out, _ := h.Bellows(context.WithoutCancel(h.Ctx), "explain", "vm", "--last", "32")
			h.T.Log(out)
		}
	})
}

// CopyGuestLoad puts GuestLoad into the VM vm.
func (h *Host) CopyGuestLoad() {
	h.T.Helper()
	h.feed(string(Must(guestLoad())(h.T)), "exec", "-i", "vm", "--", "sh", "-c",
		"cat >"+GuestLoad+" && chmod +x "+GuestLoad)
}

// feed runs bellows, which must succeed, with some input.
func (h *Host) feed(stdin string, args ...string) {
	h.T.Helper()
	o := h.Try(stdin, args...)
	if o.Code != 0 {
		h.T.Fatalf("exit code %d: %s", o.Code, o.Stderr)
	}
}

// Explain returns why the VM vm has its size.
func (h *Host) Explain() (e runnerapi.Explanation) {
	h.T.Helper()
	h.Check(json.Unmarshal([]byte(h.Do("explain", "vm", "-o", "json")), &e))
	return e
}

// AwaitMemory waits until the guest of the VM vm has confirmed a size, and wants no other.
func (h *Host) AwaitMemory(size units.Bytes) {
	h.T.Helper()
	h.Await("the VM to have "+size.String(), func() bool {
		s := h.VM("vm").Status
		return s.MemorySize.CmpInt64(int64(size)) == 0 && s.Autoscaling.Needed.Memory.Equal(*s.MemorySize) &&
			s.Resources.Memory.Plugged.Equal(*s.MemorySize)
	})
}

// Decided reports whether one of the latest decisions had that reason.
func Decided(e runnerapi.Explanation, reason string) bool {
	return slices.ContainsFunc(e.Decisions, func(d runnerapi.Decision) bool { return d.Reason == reason })
}

// Resident returns how much of the host's memory a process has to itself.
func (p Process) Resident() units.Bytes {
	var kib units.Bytes
	_, _ = fmt.Sscan(p.Status("RssAnon"), &kib)
	return kib * units.KiB
}
