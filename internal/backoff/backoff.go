// Package backoff computes exponential delays between attempts.
package backoff

import "time"

// Double returns the delay that follows last, which is zero before the first retry.
func Double(last, shortest, longest time.Duration) time.Duration {
	return min(max(2*last, shortest), longest)
}

// Restart returns the delay before a crashed process is started again, given the previous
// delay and how long the process ran. A run of two minutes resets the delay.
func Restart(last, ran time.Duration) time.Duration {
	if ran >= 2*time.Minute {
		last = 0
	}
	return Double(last, 250*time.Millisecond, time.Minute)
}
