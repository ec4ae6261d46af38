package suite

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/bellows-vm/bellows/e2e/internal/host"
)

// tracesRow needs no VM. It is a program of the runner's, since the policy is internal to that.
const tracesRow = "traces"

// Traces returns what the replay of traces through the policy prints, if the plan has that row.
func (p Plan) Traces(ctx context.Context, bin string) (string, error) {
	if !slices.Contains(p.rows, tracesRow) {
		return "", nil
	}
	return host.Output(exec.CommandContext(ctx, filepath.Join(bin, "replay")))
}
