// Command bench measures Bellows beside bare QEMU, as it scales itself, and on a cluster. It
// uses the programs in its own folder. docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/bellows-vm/bellows/e2e/bench/internal/isolate"
	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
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
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if isolate.Inside() {
		return measureInside(ctx, plan, filepath.Dir(self))
	}
	// This goes first, so that its failure does not cost the time that the VMs take.
	traces, err := plan.Traces(ctx, filepath.Dir(self))
	if err != nil {
		return err
	}
	var results report.Report
	if plan.OnHost() {
		if results, err = measureHost(ctx, self); err != nil {
			return err
		}
	}
	// The cluster has namespaces of its own, and is reached on this one's 127.0.0.1.
	if plan.OnCluster() && os.Geteuid() != 0 {
		fmt.Fprintln(os.Stderr, "The cluster's rows are left out, because a cluster needs root.")
	} else if plan.OnCluster() {
		err = plan.RunCluster(ctx, filepath.Dir(self), &results, os.Stderr)
	}
	if results.Traces = traces; !results.RanVMs() && traces == "" {
		return err
	}
	fmt.Print("\n", results.Table())
	return errors.Join(err, results.Save(*output))
}

// measureHost has a copy of this program measure the one-host rows, in a network namespace.
func measureHost(ctx context.Context, self string) (r report.Report, err error) {
	// This may download, so it comes first. Inside the namespace it finds everything cached.
	if _, err := suite.Fixtures(ctx, os.Stderr); err != nil {
		return r, err
	}
	file, err := os.CreateTemp("", "bellows-bench-*.json")
	if err != nil {
		return r, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := isolate.Rerun(ctx, self, []string{"-rows", *rows, "-rounds", strconv.Itoa(*rounds), "-o", file.Name()}); err != nil {
		return r, err
	}
	return report.Load(file.Name())
}

func measureInside(ctx context.Context, plan suite.Plan, bin string) error {
	source, err := suite.Fixtures(ctx, os.Stderr)
	if err != nil {
		return err
	}
	results, err := plan.Run(ctx, bin, source, os.Stderr)
	if err != nil {
		return err
	}
	return results.Save(*output)
}
