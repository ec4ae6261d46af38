package v1

import (
	"testing"

	"github.com/bellows-vm/bellows/internal/compat"
)

func TestWhatEarlierReleasesWroteIsReadWhole(t *testing.T) {
	compat.Check[VirtualMachine](t, "vm")
	compat.Check[VirtualMachineMigration](t, "migration")
	compat.Check[VirtualMachineSnapshot](t, "snapshot")
	compat.Check[ScalingPolicy](t, "policy")
	compat.Check[ScalingRecommendation](t, "recommendation")
}
