// Command bellows-runner runs one VM in the network namespace that it is started in. The
// supervisor or the controller starts it; people do not.
package main

import (
	"cmp"
	"flag"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/logging"
	"github.com/bellows-vm/bellows/internal/unixsock"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/server"
	"github.com/bellows-vm/bellows/runner/internal/vm"
)

func main() {
	opts := vm.Options{Output: os.Stdout, Log: logging.New("runner")}
	flag.StringVar(&opts.Dir, "dir", "", "the runner's own private folder")
	flag.StringVar(&opts.Base, "base", "", "the VM image")
	flag.StringVar(&opts.KernelDir, "kernel", "", "the folder of a guest kernel")
	flag.StringVar(&opts.Agent, "agent", "", "the guest agent")
	flag.StringVar(&opts.QEMU, "qemu", "qemu-system-x86_64", "QEMU")
	flag.StringVar(&opts.FinalFile, "final-file", "", "where to write how the VM ended (default: "+runnerapi.FinalFile+" in the runner's folder)")
	flag.Parse()
	if opts.Dir == "" || opts.Base == "" || opts.KernelDir == "" || opts.Agent == "" {
		flag.Usage()
		os.Exit(2)
	}
	opts.FinalFile = cmp.Or(opts.FinalFile, filepath.Join(opts.Dir, runnerapi.FinalFile))

	runner := vm.New(opts)
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	// A reader of the logs that has gone must not take the VM with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		<-stop
		runner.Stop()
	}()

	socket, err := unixsock.Listen(filepath.Join(opts.Dir, runnerapi.SocketFile))
	if err != nil {
		opts.Log.Fatal("cannot listen", zap.Error(err))
	}
	srv := server.New(runner)
	srv.Serve(socket)
	runner.Run()
	srv.Close()
	if result := runner.Observed.Get().Result; result != nil && !result.Succeeded() {
		os.Exit(1)
	}
}
