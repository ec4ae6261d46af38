package top

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// maxConcurrent bounds how many runners are queried at once. Each takes a second.
const maxConcurrent = 32

// Print writes one table. It warns about the first VM whose usage cannot be read.
func Print(ctx context.Context, b backend.Backend, f backend.Filter, out io.Writer, warn func(error)) error {
	vms, failed := b.List(ctx, f)
	if failed != nil && len(vms) == 0 {
		return failed
	}
	rows := make([]row, len(vms))
	var group errgroup.Group
	group.SetLimit(maxConcurrent)
	for i := range vms {
		r := &rows[i]
		r.vm = &vms[i]
		if awake(r.vm) {
			group.Go(func() error {
				return streamStats(ctx, b, r.vm, func(v runnerapi.LiveStats) bool { r.stats = v; return false })
			})
		}
	}
	err := group.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		warn(err)
	}

	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	line := func(namespace string, cells ...string) {
		if f.AllNamespaces {
			cells = slices.Insert(cells, 0, namespace)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	line("NAMESPACE", "NAME", "STATUS", "CPU-USED", "CPUS", "MEMORY-USED", "MEMORY", "DISK-USED", "LATEST")
	mebibytes := func(b units.Bytes) string { return fmt.Sprintf("%dMi", b/units.MiB) }
	for _, r := range rows {
		cpu, memory, has := "-", "-", currentSize(r.vm)
		if u := r.stats.Use; u != nil {
			cpu, memory = cores(u.CPU), mebibytes(u.Memory)
		}
		line(r.vm.Namespace, r.vm.Name, format.Summary(r.vm), cpu, has.CPU.String(), memory, mebibytes(has.Memory),
			format.FullestDisk(r.vm), cmp.Or(r.latest(time.Now()), "-"))
	}
	return errors.Join(failed, table.Flush())
}
