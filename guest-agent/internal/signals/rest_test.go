package signals

import (
	"testing"
	"time"
)

func TestResterLooksUntilTheRestEndsAndCanStartAgain(t *testing.T) {
	brief, next := rest{time.Millisecond, 2 * time.Millisecond}, make(chan rest)
	r := newRester(func() rest { return <-next })
	defer r.close()
	for range 2 {
		r.start(brief)
		for _, answer := range []rest{brief, brief, {}} {
			select {
			case next <- answer:
			case <-time.After(time.Minute):
				t.Fatal("it did not look")
			}
		}
	}
}
