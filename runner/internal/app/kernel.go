package app

import (
	"context"

	"github.com/bellows-vm/bellows/runner/internal/basedisk"
)

// takeKernel connects at once, even in a migration's target that will not boot, because
// the kernel's container ends only when a runner that has connected does. That lasts for
// as long as await is referred to.
func takeKernel(ctx context.Context, socket string) (await func(context.Context) (string, error)) {
	var (
		kernel *basedisk.Disk
		err    error
	)
	taken := make(chan struct{})
	go func() {
		defer close(taken)
		kernel, err = basedisk.Take(ctx, socket)
	}()
	return func(ctx context.Context) (string, error) {
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case <-taken:
		}
		if err != nil {
			return "", err
		}
		return kernel.Path(), nil
	}
}
