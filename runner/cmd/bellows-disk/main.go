// Command bellows-disk runs in a VM image's container, and hands the disk in it to the runner.
// With -kernel it does the same for the kernel in a kernel image.
package main

import (
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/bellows-vm/bellows/runner/internal/imagefile"
)

func main() {
	kernel := flag.Bool("kernel", false, "offer the image's kernel, not its disk")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: bellows-disk [-kernel] SOCKET")
	}
	item := imagefile.RootDisk
	if *kernel {
		item = imagefile.Kernel
	}
	// The runner's copy of the file stays open, so there is nothing to wait for.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	go func() {
		<-stop
		os.Exit(0)
	}()
	if err := imagefile.Serve(flag.Arg(0), item); err != nil {
		log.Fatal(err)
	}
}
