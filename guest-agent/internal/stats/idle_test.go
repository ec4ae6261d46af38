package stats

import (
	"testing"
	"time"
)

func TestIdleTimerPollsUntilTheGuestIsBusyAndCanStartAgain(t *testing.T) {
	brief, next := idleDelay{time.Millisecond, 2 * time.Millisecond}, make(chan idleDelay)
	r := newIdleTimer(func() idleDelay { return <-next })
	defer r.close()
	for range 2 {
		r.start(brief)
		for _, answer := range []idleDelay{brief, brief, {}} {
			select {
			case next <- answer:
			case <-time.After(time.Minute):
				t.Fatal("it did not look")
			}
		}
	}
}
