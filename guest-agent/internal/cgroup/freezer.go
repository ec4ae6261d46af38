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

// Freezer is one reason to keep the workload's processes from running their own code. They run
// while none is set. The zero value is not set. It is for one goroutine at a time.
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
		// A process that is started in a frozen cgroup holds its parent's thread where Go's collector
		// cannot stop it, and then the agent would never get to thaw it.
		syscall.ForkLock.RLock()
		return set(workloadGroup, setting{"cgroup.freeze", "1"})
	case frozen.holders == 0:
		defer syscall.ForkLock.RUnlock()
		return set(workloadGroup, setting{"cgroup.freeze", "0"})
	default:
		return nil
	}
}
