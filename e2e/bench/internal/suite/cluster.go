package suite

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/bellows-vm/bellows/e2e/bench/internal/kube"
	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
	"github.com/bellows-vm/bellows/e2e/internal/host"
)

func onCluster(id string) bool { return slices.Contains(kube.RowIDs(), id) }

// OnCluster reports whether RunCluster has any row to measure.
func (p Plan) OnCluster() bool { return slices.ContainsFunc(p.rows, onCluster) }

// OnHost reports whether Run has any row to measure.
func (p Plan) OnHost() bool {
	return slices.ContainsFunc(p.rows, func(id string) bool { return !onCluster(id) && id != tracesRow && id != FleetRow })
}

// RunCluster adds the cluster's rows to a report, which may be empty. It needs root, and
// bin must be in a work tree.
func (p Plan) RunCluster(ctx context.Context, bin string, r *report.Report, progress io.Writer) error {
	version, err := host.Output(exec.CommandContext(ctx, filepath.Join(bin, "bellows"), "--version"))
	if err != nil {
		return err
	}
	rows, machine, err := kube.Measure(ctx, filepath.Dir(bin), p.rows, p.rounds, progress)
	if err != nil {
		return fmt.Errorf("on the cluster: %w", err)
	}
	if !r.RanVMs() {
		r.Environment = environment(version, machine)
	}
	r.Cluster, r.ClusterAccelerator, r.Rounds = rows, machine.Accelerator, p.rounds
	return nil
}
