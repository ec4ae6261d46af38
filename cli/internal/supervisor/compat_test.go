package supervisor

import (
	"testing"

	"github.com/bellows-vm/bellows/internal/compat"
)

func TestWhatEarlierReleasesWroteIsReadWhole(t *testing.T) {
	compat.Check[Size](t, "scale")
	compat.Check[config](t, "argument")
}
