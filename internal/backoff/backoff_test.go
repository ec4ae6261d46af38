package backoff_test

import (
	"testing"
	"time"

	"github.com/bellows-vm/bellows/internal/backoff"
)

func TestNext(t *testing.T) {
	for _, c := range []struct{ last, ran, want time.Duration }{
		{0, 0, 250 * time.Millisecond},
		{250 * time.Millisecond, time.Second, 500 * time.Millisecond},
		{32 * time.Second, 0, time.Minute},
		{time.Minute, 119 * time.Second, time.Minute},
		{time.Minute, 2 * time.Minute, 250 * time.Millisecond},
	} {
		if got := backoff.Restart(c.last, c.ran); got != c.want {
			t.Errorf("after a delay of %s and a run of %s: got %s, want %s", c.last, c.ran, got, c.want)
		}
	}
}
