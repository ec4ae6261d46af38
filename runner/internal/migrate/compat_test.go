package migrate

import (
	"testing"

	"github.com/bellows-vm/bellows/internal/compat"
)

func TestWhatEarlierReleasesWroteIsReadWhole(t *testing.T) {
	compat.Check[hello](t, "hello")
	compat.Check[sourceState](t, "source", "floors.kernel", "floors.kernelAt", "floors.kernelKept", "load.elsewhere")
	compat.Check[targetState](t, "target")
}
