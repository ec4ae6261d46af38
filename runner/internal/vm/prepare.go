package vm

import (
	"context"

	"github.com/bellows-vm/bellows/internal/kernel"
	"github.com/bellows-vm/bellows/runner/internal/initscript"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// prepare does what comes before a VM boots or arrives. One that arrives has its kernel in
// its memory, and does not wait for another.
func (r *Runner) prepare(parent context.Context, boots bool) (err error) {
	ctx, cancel := r.until(parent, onStop)
	defer cancel()
	if r.machine.InContainer && r.machine.Accelerate {
		// The start of QEMU tells whether it can do without.
		_ = qemu.ShareKVM()
	}
	if r.opts.AwaitBase != nil {
		err = r.opts.AwaitBase(ctx)
	}
	if err == nil && boots {
		r.kernel, err = r.findKernel(ctx)
	}
	if err == nil && r.machine.InitScript != "" && ctx.Err() == nil {
		err = initscript.Run(ctx, r.machine.InitScript, r.opts.Dir, r.log)
	}
	return err
}

func (r *Runner) findKernel(ctx context.Context) (kernel.Bundle, error) {
	if r.opts.AwaitKernel == nil {
		return kernel.Open(r.opts.KernelDir)
	}
	path, err := r.opts.AwaitKernel(ctx)
	if err != nil {
		return kernel.Bundle{}, err
	}
	return kernel.OpenCustom(path)
}
