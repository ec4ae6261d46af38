package migrate

import "github.com/bellows-vm/bellows/proto/units"

const (
	firstPause units.Millis = 20
	// longestPause is the budget. A guest that needs more is not moved.
	longestPause units.Millis = 1280
	// patientPasses is how many passes over memory each length of pause is tried for.
	patientPasses = 5
)

// allowedPause returns how long the guest may be paused for the last of its memory, after
// so many passes that each left too much. QEMU's throttle, if it is on, rises meanwhile.
func allowedPause(passes int) units.Millis {
	pause := firstPause
	for ; passes > patientPasses && pause < longestPause; passes -= patientPasses {
		pause *= 2
	}
	return pause
}
