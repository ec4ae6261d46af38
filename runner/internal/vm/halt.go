package vm

import (
	"context"
	"errors"
	"time"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// haltTimeout is how long a guest that says it has halted has to show that it has not.
const haltTimeout = 5 * time.Second

// endOnHalt ends the QEMU of a guest whose kernel has halted, which unlike a power-off QEMU does
// not notice. Any program could print the kernel's last words, so the agent must be silent too.
func (r *Runner) endOnHalt(ctx context.Context, p *qemu.Process) {
	for range p.Console.EndsWith(ctx, "reboot: System halted") {
		asking, cancel := context.WithTimeout(ctx, haltTimeout)
		_, err := r.Agent.Call(asking, guestapi.Request{Op: guestapi.OpTime})
		cancel()
		state, _ := p.RunState(ctx)
		if errors.Is(err, context.DeadlineExceeded) && state == qemu.StateRunning {
			p.Quit()
			return
		}
	}
}
