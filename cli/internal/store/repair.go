package store

// Repair starts a VM once without its workload.
type Repair struct {
	// Command, unless empty, runs in its place.
	Command []string
}
