package runnerapi

import (
	"testing"

	"github.com/bellows-vm/bellows/internal/compat"
)

func TestWhatEarlierReleasesWroteIsReadWhole(t *testing.T) {
	compat.Check[Host](t, "host")
	compat.Check[Desired](t, "desired")
	compat.Check[Observed](t, "observed")
	compat.Check[Explanation](t, "explanation")
}
