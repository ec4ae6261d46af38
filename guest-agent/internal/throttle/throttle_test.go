package throttle

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestACommandWaitsOutAShortStallAndIsRefusedInALongOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for stall, refused := range map[time.Duration]bool{time.Second: false, time.Minute: true} {
			var throttle Throttle
			throttle.stalled.Set(true)
			ends := time.AfterFunc(stall, func() { throttle.stalled.Set(false) })
			err := throttle.AwaitMemory(t.Context())
			ends.Stop()
			if (err != nil) != refused {
				t.Errorf("in a stall of %s: %v", stall, err)
			}
		}
	})
}
