package supervisor

import (
	"testing"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/internal/compat"
)

func TestWhatEarlierReleasesWroteIsReadWhole(t *testing.T) {
	compat.Check[backend.SizeChange](t, "scale")
	compat.Check[config](t, "argument", ".Bound")
	compat.Check[SnapshotRequest](t, "snapshot")
	compat.Check[sourceState](t, "move-source")
	compat.Check[targetState](t, "move-target")
}
