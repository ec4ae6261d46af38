package vm_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

// fenceFreedMemory turns what would be a rare crash of QEMU into a sure one.
func fenceFreedMemory(h *vmtest.Host) {
	dir, qemu := vmtest.Must(os.MkdirTemp("", "fence-"))(h.T), vmtest.Must(exec.LookPath("qemu-system-x86_64"))(h.T)
	h.T.Cleanup(func() { os.RemoveAll(dir) })
	for _, variable := range h.Env {
		if path, found := strings.CutPrefix(variable, "BELLOWS_QEMU="); found && path != "" {
			qemu = path
		}
	}
	vmtest.Must(host.Output(exec.Command("gcc", "-shared", "-fPIC", "-o", dir+"/fence.so", "testdata/fence.c")))(h.T)
	script := fmt.Sprintf("#!/bin/sh\nLD_PRELOAD=%s/fence.so exec %s \"$@\"\n", dir, qemu)
	h.Check(errors.Join(os.WriteFile(dir+"/qemu", []byte(script), 0o755), os.Chmod(dir, 0o755)))
	h.Env = append(h.Env, "BELLOWS_QEMU="+dir+"/qemu")
}

// QEMU uses freed memory if a mirror ends while a write of the guest's is on its way through it.
func TestAMirrorAbortedDuringWritesLeavesTheSourceRunning(t *testing.T) {
	vmtest.OnEachQEMU(t, func(h *vmtest.Host) {
		fenceFreedMemory(h)
		h.Do("run", h.Image(vmtest.Busybox), "--name", "vm", "-d", "--memory", "256Mi", "--", "sh", "-c",
			"for i in 1 2 3 4 5 6 7 8; do while :; "+
				"do dd if=/dev/zero of=/f$i bs=4k count=64 conv=notrunc oflag=direct 2>/dev/null; sync; done & done; wait")
		for attempt := range 4 {
			reached, release := h.HoldAt("source-copying-disk")
			migrate := h.Begin("", "migrate", "vm")
			reached()
			target := h.QEMU("vm", 2+attempt)
			h.Signal(target, syscall.SIGSTOP)
			release()
			// By the time that this answers, writes have piled up.
			h.VM("vm")
			if attempt%2 == 0 {
				h.Kill(target)
				h.WantFailure(migrate.Wait(), 1, "was not migrated")
			} else {
				h.Check(migrate.Process.Signal(os.Interrupt))
				h.WantFailure(migrate.Wait(), 130, "was cancelled")
			}
			h.Sh("vm", "echo >/alive; sync")
		}
		h.Do("migrate", "vm")
		vmtest.Equal(h.T, "restarts", h.VM("vm").Status.RestartCount, 0)
	})
}
