// Package vm_test tests Bellows on one host, through its commands, with real QEMU.
// No test here needs the tuned kernel.
package vm_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

func TestMain(m *testing.M) { vmtest.Main(m) }

// idle is a workload that does nothing, and ends when it is asked to.
var idle = []string{"--", "sleep", "9999"}

// runIdle runs the VM busybox.
func runIdle(h *vmtest.Host, flags ...string) {
	h.T.Helper()
	h.Do(append(append([]string{"run", h.Image(vmtest.Busybox), "--detach"}, flags...), idle...)...)
}

// wantNothingLeft checks that there is no VM, no part of one, and no process.
func wantNothingLeft(h *vmtest.Host) {
	h.T.Helper()
	if entries, _ := os.ReadDir(h.Home + "/vms"); len(entries) > 0 {
		h.T.Errorf("directories are left: %v", entries)
	}
	wantNoProcess(h)
}

func wantNoProcess(h *vmtest.Host) {
	h.T.Helper()
	h.Await("every process to end", func() bool { return len(h.Processes()) == 0 })
}

var emulationWarning = regexp.MustCompile(`^warning: VM "[^"]*" runs without KVM.*\n`)

// withoutEmulationWarning makes an outcome the same on hosts with and without KVM.
func withoutEmulationWarning(o vmtest.Outcome) vmtest.Outcome {
	o.Stderr = emulationWarning.ReplaceAllString(o.Stderr, "")
	return o
}
