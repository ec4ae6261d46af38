// Command bench measures Bellows beside bare QEMU. It uses the programs in its own folder.
// docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/bellows-vm/bellows/e2e/bench/internal/isolate"
	"github.com/bellows-vm/bellows/e2e/bench/internal/suite"
)

var (
	rounds = flag.Int("rounds", 10, "how many times each side is measured for each row")
	rows   = flag.String("rows", strings.Join(suite.RowIDs(), ","), "the rows to measure")
	output = flag.String("o", "bench.json", "the `file` for the results")
)

func main() {
	flag.Parse()
	// Signals stay caught to the end, and a closed pipe is survived, so that VMs are always removed.
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := run(ctx)
	if err != nil && !errors.Is(err, isolate.ErrReported) {
		fmt.Fprintln(os.Stderr, "bench:", err)
	}
	switch {
	case ctx.Err() != nil:
		os.Exit(130)
	case err != nil:
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: choose rows with -rows", flag.Arg(0))
	}
	plan, err := suite.NewPlan(strings.Split(*rows, ","), *rounds)
	if err != nil {
		return err
	}
	// This may download, so it comes first. Inside the namespace it finds everything cached.
	source, err := suite.Fixtures(ctx, os.Stderr)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if !isolate.Inside() {
		return isolate.Rerun(ctx, self, os.Args[1:])
	}
	results, err := plan.Run(ctx, filepath.Dir(self), source, os.Stderr)
	if err != nil {
		return err
	}
	fmt.Print("\n", results.Table())
	return results.Save(*output)
}
