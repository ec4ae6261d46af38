package queue

import (
	"fmt"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/controller/internal/moves"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const (
	firstBackOff, longestBackOff = 10 * time.Second, 10 * time.Minute
	// mostKept of the controller's own migrations of one VM are enough to reach longestBackOff.
	mostKept = 8
)

// backOff holds the controller's next migration of a VM back, for longer with each that has failed in a row.
func backOff(h moves.History) hold {
	var failures moves.History
	for _, m := range h.Ended() {
		if m.Status.Phase == v1.MigrationSucceeded {
			break
		}
		if moves.Failed(m) && moves.Cause(m) != "" {
			failures = append(failures, m)
		}
	}
	if len(failures) == 0 {
		return hold{}
	}
	last := failures[0]
	until := last.Status.EndTime.Add(min(firstBackOff<<min(len(failures)-1, mostKept), longestBackOff))
	return hold{until, v1.ReasonBackOff, fmt.Sprintf("it begins at %s, as migration %s failed: %s",
		until.UTC().Format(time.RFC3339), last.Name, moves.State(last).Message)}
}

// expired returns the migrations of one VM that are to be deleted and, unless zero, when the next
// is. Those that someone asked for are kept for asked, or for ever if that is zero or they ended
// before there was a queue.
func expired(h moves.History, asked time.Duration, now time.Time) (prune moves.History, again time.Time) {
	own := 0
	for _, m := range slices.DeleteFunc(h.Ended(), func(m *v1.VirtualMachineMigration) bool {
		return m.DeletionTimestamp != nil
	}) {
		keep := asked
		if moves.Cause(m) != "" {
			own, keep = own+1, moves.Kept
			if own > mostKept {
				keep = 0
			}
		} else if asked == 0 || m.Status.Queue.Turn == "" {
			continue
		}
		if end := m.Status.EndTime.Add(keep); now.Before(end) {
			again = sooner(again, end)
		} else {
			prune = append(prune, m)
		}
	}
	return prune, again
}
