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
	// longestPause is the longest planned downtime. A guest that needs more needs post-copy.
	longestPause units.Millis = 1280
	// passesPerPause is how many passes over memory are tried before the planned downtime doubles.
	passesPerPause = 5
	// pauseBudget is the hard limit on the downtime, whatever was planned.
	pauseBudget = 5 * time.Second
	// assumedSpeed is the assumed rate of an unlimited copy, in bytes a second, before one can be measured.
	assumedSpeed = 256 * units.MiB
)

// allowedPause returns the planned downtime after that many passes have each left too much dirty memory. QEMU's
// auto-converge throttle, if enabled, rises meanwhile.
func allowedPause(passes int) units.Millis {
	pause := firstPause
	for ; passes > passesPerPause && pause < longestPause; passes -= passesPerPause {
		pause *= 2
	}
	return pause
}

// pausesExhausted reports whether even the longest downtime has been tried for all its passes.
func pausesExhausted(passes int) bool { return allowedPause(passes-passesPerPause) == longestPause }

// outrunsOnePass reports whether a guest that dirties that many bytes a second would, in one pass, dirty more than fits
// in the longest pause. It errs towards yes, since a short sample cannot tell whether the same pages are reused.
func outrunsOnePass(dirtyRate, memory, bandwidth units.Bytes) bool {
	speed := assumedSpeed
	if bandwidth > 0 {
		speed = min(speed, bandwidth)
	}
	changed := float64(memory) * min(float64(dirtyRate)/float64(speed), 1)
	return changed/float64(assumedSpeed) > longestPause.Duration().Seconds()
}

// planOnePass returns parameters that keep an emulating QEMU from sending memory after a second dirty bitmap sync until
// the guest is paused, and the number of syncs to expect.
func planOnePass(qemuVersion string, bandwidth units.Bytes, postCopy bool) (params qemu.Parameters, syncs int) {
	switch {
	case qemu.Major(qemuVersion) < 11:
		// With no downtime allowed, it pauses when the pass is over.
		return qemu.Parameters{Bandwidth: bandwidth}, 1
	case postCopy:
		return qemu.Parameters{Bandwidth: bandwidth}, 2
	default:
		// QEMU 11 would start another pass. So it is told that all memory fits in the downtime, which it notices after 100
		// ms, and is slowed down so that it cannot finish the pass before that.
		const slow = 8 * units.MiB
		return qemu.Parameters{
			Bandwidth: min(cmp.Or(bandwidth, slow), slow), Downtime: units.ToMillis(pauseBudget), SwitchoverBandwidth: units.TiB,
		}, 2
	}
}

func pauseTooLong(postCopyAllowed bool) *runnerapi.Problem {
	message := fmt.Sprintf("the switchover did not finish within %s, so the guest keeps running on the source",
		pauseBudget)
	if !postCopyAllowed {
		message += "; if it writes to memory quickly, set allowPostCopy"
	}
	return &runnerapi.Problem{Reason: "PauseTooLong", Message: message}
}
