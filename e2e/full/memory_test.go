//go:build e2e && long

package full_test

import (
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

func TestEveryKindOfAllocationWaitsForMemory(t *testing.T) {
	for _, kernel := range []string{"tuned", "debian"} {
		for kind, script := range vmtest.Allocations {
			t.Run(kernel+"/"+kind, func(t *testing.T) {
				h := vmtest.New(t, "BELLOWS_KERNEL="+kernel)
				h.RunAutoscaled(vmtest.Busybox, "sleep", "9999")
				h.WantAllocationToWait(script)
				// What the kernel was given for its buffers may stay.
				if kind != "kernel buffers" {
					h.AwaitMemory(minMemory)
				}
			})
		}
	}
}
