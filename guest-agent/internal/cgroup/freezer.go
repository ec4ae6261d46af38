package cgroup

import (
	"sync"
	"syscall"
)

// frozen counts the Freezers that are set.
var frozen struct {
	sync.Mutex
	holders int
}

// Freezer is one hold on the workload's cgroup freezer. The workload runs while no Freezer is set. The zero value is
// not set. It is not safe for concurrent use.
type Freezer struct{ set bool }

// Frozen reports whether f is set.
func (f *Freezer) Frozen() bool { return f.set }

// Set sets or clears f.
func (f *Freezer) Set(on bool) error {
	if on == f.set {
		return nil
	}
	frozen.Lock()
	defer frozen.Unlock()
	f.set = on
	if on {
		frozen.holders++
	} else {
		frozen.holders--
	}
	switch {
	case on && frozen.holders == 1:
		// Block forks. Forking into a frozen cgroup blocks the parent's thread where Go's garbage collector cannot stop it,
		// so the agent would deadlock before it could thaw the cgroup.
		syscall.ForkLock.RLock()
		return set(workloadGroup, setting{"cgroup.freeze", "1"})
	case frozen.holders == 0:
		defer syscall.ForkLock.RUnlock()
		return set(workloadGroup, setting{"cgroup.freeze", "0"})
	default:
		return nil
	}
}
