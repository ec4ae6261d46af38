// Package kube measures Bellows on a real cluster, as a client of its API server sees it.
package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// The rows, and their aims in milliseconds.
const (
	applyRow, applyMargin = "apply", 500
	patchRow, patchLimit  = "patch", 1000
)

const roundTimeout = 3 * time.Minute

// RowIDs lists the rows that need a cluster.
func RowIDs() []string { return []string{applyRow, patchRow} }

// Measure starts a cluster with the chart and images of the work tree at root, and removes
// it again. It needs root's rights. It also returns what the VMs ran on.
func Measure(
	ctx context.Context, root string, ids []string, rounds int, progress io.Writer,
) (rows []report.ClusterRow, machine v1.MachineStatus, err error) {
	dir, err := os.MkdirTemp("", "bellows-bench-")
	if err != nil {
		return nil, machine, err
	}
	defer os.Remove(dir)
	fmt.Fprintln(progress, "Starting a cluster")
	nodes, err := cluster.Up(ctx, dir, io.Discard, cluster.Options{})
	if err != nil {
		return nil, machine, err
	}
	defer func() { err = errors.Join(err, nodes.Down()) }()
	c, err := nodes.Install(ctx, root, cluster.AllowEmulation)
	if err != nil {
		return nil, machine, err
	}

	fmt.Fprint(progress, "Measuring on the cluster ")
	defer fmt.Fprintln(progress)
	var apply, pod, boot, patch []float64
	// Round 0 only warms the caches.
	for n := range rounds + 1 {
		r := round{client: c.Client, name: fmt.Sprint("bench-", n)}
		if err := r.run(ctx, n%2 == 0); err != nil {
			return nil, machine, err
		}
		machine = r.machine
		if n > 0 {
			apply, pod = append(apply, millis(r.apply)), append(pod, millis(r.pod))
			boot, patch = append(boot, millis(r.boot)), append(patch, millis(r.patch))
			fmt.Fprint(progress, ".")
		}
	}
	rows = []report.ClusterRow{
		report.Budget(applyRow, "Apply to Running", apply, applyMargin, report.NewPart("plain pod", pod),
			report.NewPart("guest boot", boot)),
		report.Budget(patchRow, "Patch to guest-confirmed", patch, patchLimit),
	}
	return slices.DeleteFunc(rows, func(r report.ClusterRow) bool { return !slices.Contains(ids, r.ID) }), machine, nil
}

func millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
