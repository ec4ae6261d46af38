// Command bellows-disk runs in a VM image's container, and passes the image's disk to the runner. With -kernel it does
// the same for a kernel image's kernel.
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
	kernel := flag.Bool("kernel", false, "serve the image's kernel instead of its disk")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: bellows-disk [-kernel] SOCKET")
	}
	item := imagefile.RootDisk
	if *kernel {
		item = imagefile.Kernel
	}
	// The runner has its own descriptor for the file, so it is safe to exit at once.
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
