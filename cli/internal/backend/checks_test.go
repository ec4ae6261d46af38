package backend

import (
	"context"
	"fmt"
	"slices"
	"testing"
)

func TestOnlyARequiredCheckThatPassedIsMet(t *testing.T) {
	good := func(context.Context) Finding { return Pass("fine") }
	bad := func(context.Context) Finding { return Fail("broken", "mend it") }
	results := slices.Collect(RunChecks(t.Context(), []Check{
		{Name: "a", Run: good}, {Name: "b", Optional: true, Run: bad}, {Name: "c", After: "a", Run: bad},
		{Name: "d", After: "c", Run: good}, {Name: "e", After: "d", Optional: true, Run: good},
	}))
	var outcomes []Outcome
	for _, r := range results {
		outcomes = append(outcomes, r.Outcome)
	}
	if got, want := fmt.Sprint(outcomes, FailedChecks(results)), "[ok warning failed skipped skipped] [c d]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
