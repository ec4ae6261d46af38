// Command bellows-disk runs in a VM image's container, and hands the disk in it to the runner.
package main

import (
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/bellows-vm/bellows/proto/vmimage"
	"github.com/bellows-vm/bellows/runner/internal/basedisk"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: bellows-disk SOCKET")
	}
	// The runner's copy of the file stays open, so there is nothing to wait for.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	go func() {
		<-stop
		os.Exit(0)
	}()
	if err := basedisk.Offer(os.Args[1], vmimage.DiskPath, vmimage.DigestPath); err != nil {
		log.Fatal(err)
	}
}
