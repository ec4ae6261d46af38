package backend

import "time"

// LogOptions choose the part of the workload's output to copy. The zero value is all that is kept, unchanged.
type LogOptions struct {
	// Follow continues until the VM has stopped.
	Follow bool
	// Tail, unless nil, skips all but that many of the lines that have been written.
	Tail *int
	// Since, unless zero, skips the lines that began before it.
	Since time.Time
	// Timestamps starts each line with its Timestamp.
	Timestamps bool
}

// Timestamp returns the prefix of a line that began at that time, as kubectl logs and docker logs print it.
func Timestamp(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05.000000000Z ") }
