//go:build long

package vm_test

import (
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestSuspendFailsWhileAClientStillWaits(t *testing.T) {
	h, c := startSlowServer(t)
	c.sendAndAwaitReceipt("9999")
	h.WantFailure(h.Try("", "suspend", "busybox"), 1, "was not suspended", "waits for an answer from port 7")
	vmtest.Equal(t, "the phase", h.VM("busybox").Status.Phase, v1.Running)
	h.Check(c.SetLinger(0))
	h.Check(c.Close())
	h.Do("suspend", "busybox")
	vmtest.Equal(t, "the phase once the client has gone", h.VM("busybox").Status.Phase, v1.Sleeping)
}
