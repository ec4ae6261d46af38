package app

import (
	"context"

	"github.com/bellows-vm/bellows/internal/kernel"
	"github.com/bellows-vm/bellows/runner/internal/imagefile"
)

// receiveKernel connects at once, even in a migration's target that will not boot, because
// the kernel's container ends only when a runner that has connected does. That lasts for
// as long as await is referred to.
func receiveKernel(ctx context.Context, socket string) (await func(context.Context) (kernel.Bundle, error)) {
	var (
		file *imagefile.File
		err  error
	)
	taken := make(chan struct{})
	go func() {
		defer close(taken)
		file, err = imagefile.Receive(ctx, socket)
	}()
	return func(ctx context.Context) (kernel.Bundle, error) {
		select {
		case <-ctx.Done():
			return kernel.Bundle{}, context.Cause(ctx)
		case <-taken:
		}
		if err != nil {
			return kernel.Bundle{}, err
		}
		return kernel.OpenCustom(file.Path())
	}
}
