package migrate

import (
	"testing"

	"github.com/bellows-vm/bellows/internal/compat"
)

func TestWhatEarlierReleasesWroteIsReadWhole(t *testing.T) {
	compat.Check[hello](t, "hello")
	compat.Check[sourceState](t, "source")
	compat.Check[targetState](t, "target")
}
