// Package backoff spaces out the restarts of something that keeps ending.
package backoff

import "time"

const (
	first   = 250 * time.Millisecond
	longest = time.Minute
	// stable is how long a run must last for earlier failures to be forgotten.
	stable = 2 * time.Minute
)

// Next returns the delay before the next start, given the delay before the last one (zero
// at first) and how long that run lasted.
func Next(last, ran time.Duration) time.Duration {
	if last == 0 || ran >= stable {
		return first
	}
	return min(2*last, longest)
}
