package top

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// maxConcurrent bounds how many runners are queried at once. Each takes a second.
const maxConcurrent = 32

// Usage is a VM's size and use at one moment.
type Usage struct {
	Namespace string         `json:"namespace,omitempty"`
	Name      string         `json:"name"`
	Status    string         `json:"status"`
	CPU       units.MilliCPU `json:"milliCPU"`
	Memory    units.Bytes    `json:"memoryBytes"`
	// Use is nil unless the guest runs and answers.
	Use   *runnerapi.Use  `json:"use,omitempty"`
	Disks []v1.DiskStatus `json:"disks"`
	// Latest describes the migration in progress, or else the last scaling decision.
	Latest string `json:"latest,omitempty"`

	fullestDisk string
}

// Sample measures the VMs once. It warns about the first whose usage cannot be read, and may return some VMs together
// with an error about others.
func Sample(ctx context.Context, b backend.Backend, f backend.Filter, warn func(error)) ([]Usage, error) {
	vms, failed := b.List(ctx, f)
	if failed != nil && len(vms) == 0 {
		return nil, failed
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
		return nil, context.Cause(ctx)
	} else if err != nil {
		warn(err)
	}
	var all []Usage
	for _, r := range rows {
		has := currentSize(r.vm)
		all = append(all, Usage{
			Namespace: r.vm.Namespace, Name: r.vm.Name, Status: format.Summary(r.vm), CPU: has.CPU, Memory: has.Memory,
			Use: r.stats.Use, Disks: append([]v1.DiskStatus{}, r.vm.Status.Disks...), Latest: r.latest(time.Now()),
			fullestDisk: format.FullestDisk(r.vm),
		})
	}
	return all, failed
}

// Print writes one table.
func Print(out io.Writer, all []Usage, namespaces bool) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	line := func(namespace string, cells ...string) {
		if namespaces {
			cells = slices.Insert(cells, 0, namespace)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	line("NAMESPACE", "NAME", "STATUS", "CPU-USED", "CPUS", "MEMORY-USED", "MEMORY", "DISK-USED", "LATEST")
	mebibytes := func(b units.Bytes) string { return fmt.Sprintf("%dMi", b/units.MiB) }
	for _, u := range all {
		cpu, memory := "-", "-"
		if u.Use != nil {
			cpu, memory = cores(u.Use.CPU), mebibytes(u.Use.Memory)
		}
		line(u.Namespace, u.Name, u.Status, cpu, u.CPU.String(), memory, mebibytes(u.Memory), u.fullestDisk,
			cmp.Or(u.Latest, "-"))
	}
	return table.Flush()
}
