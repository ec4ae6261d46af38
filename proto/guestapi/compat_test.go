package guestapi

import (
	"testing"

	"github.com/bellows-vm/bellows/internal/compat"
)

func TestWhatEarlierReleasesWroteIsReadWhole(t *testing.T) {
	compat.Check[Request](t, "request")
	compat.Check[Reply](t, "reply")
	compat.Check[State](t, "state")
	compat.Check[Signals](t, "signals")
}
