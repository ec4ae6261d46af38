package probe

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestVerdicts(t *testing.T) {
	p := runnerapi.Probe{SuccessThreshold: 2, FailureThreshold: 3}
	// A result is a success (+) or a cause. A verdict is ready (+), pending (?) or the
	// number of the probe whose output it gives.
	for _, c := range []struct{ name, results, want string }{
		{"successes must be in a row", "+a++", "???+"},
		{"failures must be in a row", "++aa+aaa", "?++++++7"},
		{"the same cause keeps its text", "aaaaa", "??222"},
		{"causes that alternate write nothing", "aaababab", "??222222"},
		{"a new cause that lasts is told", "aaabbbb", "??22255"},
		{"an old cause is told again", "aaa++aaa", "??22+++7"},
	} {
		v, got := Resume(Pending()), ""
		for i, result := range c.results {
			failure := &Failure{Cause: string(result), Output: strconv.Itoa(i)}
			if result == '+' {
				failure = nil
			}
			v = v.After(p, failure)
			switch {
			case v.Unready == nil:
				got += "+"
			case v.Unready.Reason == runnerapi.ReasonProbePending:
				got += "?"
			default:
				got += v.Unready.Message[strings.LastIndex(v.Unready.Message, " ")+1:]
			}
		}
		if got != c.want {
			t.Errorf("%s: %s gives %s, want %s", c.name, c.results, got, c.want)
		}
	}
}

func TestTiming(t *testing.T) {
	p := runnerapi.Probe{InitialDelay: 3000, Period: 10000, SuccessThreshold: 2}
	started, arrived := Resume(Pending()), Resume(nil)
	for name, c := range map[string]struct{ got, want time.Duration }{
		"the delay after a start":     {started.Delay(p), 3 * time.Second},
		"the delay after a migration": {arrived.Delay(p), 10 * time.Second},
		"the first pause":             {started.Interval(p, 0), minInterval},
		"a later pause":               {started.Interval(p, 8*time.Second), time.Second},
		"a much later pause":          {started.Interval(p, time.Hour), 10 * time.Second},
		"the pause after a success":   {started.After(p, nil).Interval(p, 0), 10 * time.Second},
	} {
		if c.got != c.want {
			t.Errorf("%s is %s, want %s", name, c.got, c.want)
		}
	}
}
