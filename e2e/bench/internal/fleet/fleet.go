// Package fleet measures the real controller, on a real API server, with thousands of VMs
// whose nodes, scheduler, kubelets, garbage collector and runners are simulated. No guest is started.
package fleet

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/e2e/bench/internal/isolate"
	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
)

// What is real in a run, and what is not.
var (
	Real      = []string{"bellows-controller", "kube-apiserver", "etcd", "the runner protocol and its TLS"}
	Simulated = []string{"nodes", "scheduler", "kubelets", "garbage collector", "runners"}
)

const (
	// fewestVMs leaves one node alive when another is cut off.
	fewestVMs = 2 * vmsPerNode
	// spareFiles is what a process may have open besides a connection for each VM.
	spareFiles = 500
)

// Options are the flags of a run.
type Options struct {
	Sizes    []int
	Idle     time.Duration
	Profiles string
}

// Flags adds the options to a command's.
func (o *Options) Flags(f *flag.FlagSet) {
	o.Sizes = []int{200, 2000}
	f.Func("fleet-sizes", "the `numbers` of simulated VMs (default 200,2000)", func(s string) (err error) {
		o.Sizes, err = parseSizes(s)
		return err
	})
	f.DurationVar(&o.Idle, "fleet-idle", reportInterval, "how long each fleet is watched at rest")
	f.StringVar(&o.Profiles, "fleet-profiles", "", "a `directory` for the controller's profiles")
}

func parseSizes(list string) (sizes []int, err error) {
	for word := range strings.SplitSeq(list, ",") {
		n, err := strconv.Atoi(word)
		if err != nil || n < fewestVMs {
			return nil, fmt.Errorf("%q is not a number of at least %d", word, fewestVMs)
		}
		sizes = append(sizes, n)
	}
	return sizes, nil
}

// Measure gives each size an API server and a controller of its own. It must be called in a
// network namespace of its own.
func Measure(ctx context.Context, bin string, o Options, progress io.Writer) (sizes []report.FleetSize, err error) {
	if err := checkIsolated(); err != nil {
		return nil, err
	}
	var files syscall.Rlimit
	if err := errors.Join(isolate.Loopback(), syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)); err != nil {
		return nil, err
	}
	for _, vms := range o.Sizes {
		if needed := uint64(vms + spareFiles); files.Cur < needed {
			return sizes, fmt.Errorf("%d VMs need %d open files, and the limit is %d: raise it with ulimit -n",
				vms, needed, files.Cur)
		}
		size, err := measureSize(ctx, bin, vms, o, progress)
		if err != nil {
			return sizes, fmt.Errorf("a fleet of %d: %w", vms, err)
		}
		sizes = append(sizes, size)
	}
	return sizes, nil
}
