package main

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/bellows-vm/bellows/e2e/internal/pgbench"
)

func TestLongCommandIsFolded(t *testing.T) {
	var out strings.Builder
	source := strings.Repeat("x", 70)
	screen{out: &out}.begin("Title", "vm-builder", "--src", source)
	want := "\nTitle\n  $ vm-builder --src \\\n      " + source + "\n"
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}

func TestSummaryGivesEachStepItsOwnCommits(t *testing.T) {
	at := time.UnixMilli
	seen := pgbench.Result{Failed: 1, Commits: []time.Time{at(0), at(10), at(30), at(230), at(240)}}
	var out strings.Builder
	screen{out: &out}.summary(seen, []span{{"grow", at(5), at(30)}, {"migrate", at(30), at(235)}})
	want := `
The client, on one connection: 5 transactions committed, 1 failed
  grow          2 committed, longest gap   20 ms
  migrate       1 committed, longest gap  200 ms

`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}
