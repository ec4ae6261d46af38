package runnerapi

import "github.com/bellows-vm/bellows/proto/units"

// LiveStats is what `top` shows of a VM. Reading it does not count as activity, and wakes no VM.
type LiveStats struct {
	// Use is nil unless the guest runs and answers.
	Use *Use `json:"use,omitempty"`
	// Migration is set while this runner sends the VM.
	Migration *Migration `json:"migration,omitempty"`
}

// Use is what a guest has used since the previous LiveStats.
type Use struct {
	CPU units.MilliCPU `json:"milliCPU"`
	// Memory is what cannot be reclaimed, and what is swapped out. Cache is not part of it.
	Memory units.Bytes `json:"memory"`
	Cache  units.Bytes `json:"cache"`
}
