package suite

import (
	"context"
	"io"
	"runtime"
	"slices"

	"github.com/bellows-vm/bellows/e2e/bench/internal/fleet"
	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
)

// FleetRow is the real controller with simulated nodes and runners.
const FleetRow = "fleet"

// OnFleet reports whether the plan has that row.
func (p Plan) OnFleet() bool { return slices.Contains(p.rows, FleetRow) }

// RunFleet must be called in a network namespace of its own, and bin must be in a work tree.
// After an error, the report has the sizes that were finished.
func RunFleet(ctx context.Context, bin string, o fleet.Options, progress io.Writer) (r report.Report, err error) {
	sizes, err := fleet.Measure(ctx, bin, o, progress)
	if len(sizes) > 0 {
		r.Fleet = &report.Fleet{
			Real: fleet.Real, Simulated: fleet.Simulated, CPU: cpuModel(), Cores: runtime.NumCPU(), Sizes: sizes,
		}
	}
	return r, err
}
