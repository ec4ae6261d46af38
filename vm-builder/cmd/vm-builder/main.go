// Command vm-builder builds a VM image from a container image or a root file system.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/bellows-vm/bellows/vm-builder/internal/cmdline"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	// A second signal kills the process at once, and the next build cleans up.
	context.AfterFunc(ctx, stop)
	os.Exit(cmdline.Run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}
