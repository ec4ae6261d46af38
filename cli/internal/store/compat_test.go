package store

import (
	"testing"

	"github.com/bellows-vm/bellows/internal/compat"
)

func TestWhatEarlierReleasesWroteIsReadWhole(t *testing.T) {
	compat.Check[volumeRecord](t, "volume")
	compat.Check[Intent](t, "intent")
	compat.Check[Restore](t, "restore")
	compat.Check[Move](t, "move")
	compat.Check[entry](t, "transfer")
	compat.Check[secretRecord](t, "secret")
	compat.Check[repositoryRecord](t, "repository")
}
