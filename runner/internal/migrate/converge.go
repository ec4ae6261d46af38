package migrate

import (
	"cmp"
	"fmt"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

const (
	firstPause units.Millis = 20
	// longestPause is the most that is planned for. A guest that needs more needs post-copy.
	longestPause units.Millis = 1280
	// passesPerPause is how many passes over memory each length of pause is tried for.
	passesPerPause = 5
	// pauseBudget is how long the last of the memory may really take, whatever was planned.
	pauseBudget = 5 * time.Second
	// assumedSpeed is the bytes a second that an unlimited copy is taken to reach, before
	// there is one to measure.
	assumedSpeed = 256 * units.MiB
)

// allowedPause returns how long the guest may be paused for the last of its memory, after
// so many passes that each left too much. QEMU's throttle, if it is on, rises meanwhile.
func allowedPause(passes int) units.Millis {
	pause := firstPause
	for ; passes > passesPerPause && pause < longestPause; passes -= passesPerPause {
		pause *= 2
	}
	return pause
}

// pausesExhausted reports whether even the longest pause has had its passes.
func pausesExhausted(passes int) bool { return allowedPause(passes-passesPerPause) == longestPause }

// outrunsOnePass reports whether a guest that changes so many bytes a second would, during
// one pass over its memory, change more than fits in the longest pause. It errs towards yes,
// since a short sample cannot tell whether the guest comes back to the same pages.
func outrunsOnePass(dirtyRate, memory, bandwidth units.Bytes) bool {
	speed := assumedSpeed
	if bandwidth > 0 {
		speed = min(speed, bandwidth)
	}
	changed := float64(memory) * min(float64(dirtyRate)/float64(speed), 1)
	return changed/float64(assumedSpeed) > longestPause.Duration().Seconds()
}

// planOnePass returns what keeps an emulator from sending memory after a second search for written
// pages, until the guest is paused, and how many searches that makes.
func planOnePass(qemuVersion string, bandwidth units.Bytes, postCopy bool) (params qemu.Parameters, syncs int) {
	switch {
	case qemu.Major(qemuVersion) < 11:
		// With no downtime allowed, it pauses when the pass is over.
		return qemu.Parameters{Bandwidth: bandwidth}, 1
	case postCopy:
		return qemu.Parameters{Bandwidth: bandwidth}, 2
	default:
		// This one would go on with another pass. So it is told that all memory fits in a pause, which
		// it sees after 100 ms, and is too slow to end the pass before that.
		const slow = 8 * units.MiB
		return qemu.Parameters{
			Bandwidth: min(cmp.Or(bandwidth, slow), slow), Downtime: units.ToMillis(pauseBudget), SwitchoverBandwidth: units.TiB,
		}, 2
	}
}

func pauseTooLong(postCopyAllowed bool) *runnerapi.Problem {
	message := fmt.Sprintf("the target did not have the guest after a pause of %s, so it runs on where it was",
		pauseBudget)
	if !postCopyAllowed {
		message += "; if it writes to memory quickly, set allowPostCopy"
	}
	return &runnerapi.Problem{Reason: "PauseTooLong", Message: message}
}
