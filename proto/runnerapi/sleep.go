package runnerapi

import (
	"time"

	"github.com/bellows-vm/bellows/proto/units"
)

// SleepFile is in a runner's directory while a VM sleeps there. A runner that finds it goes on
// with that VM, and does not boot another.
const SleepFile = "sleep.state"

// SleepMemoryFile is beside it, with the guest's memory.
const SleepMemoryFile = "sleep.memory"

// SleepSpec says when a VM sleeps.
type SleepSpec struct {
	// AfterIdle, unless zero, is how long without traffic, and using no more than IdleCPU, sends it to sleep.
	AfterIdle units.Millis   `json:"afterIdleMs,omitempty"`
	IdleCPU   units.MilliCPU `json:"idleMilliCPU,omitempty"`
	// Request, unless empty, names a request that is acted on once: to sleep if Suspend, and else to wake.
	Request string `json:"request,omitempty"`
	Suspend bool   `json:"suspend,omitempty"`
	// Gated is set by a driver that takes a sleeping VM's room away. The VM then wakes only once
	// Admitted is the Number of its present sleep. The driver may release the room for as long as
	// it sees no Waking, which is never withdrawn.
	Gated    bool  `json:"gated,omitempty"`
	Admitted int64 `json:"admitted,omitempty"`
	// WakeAnywayAfter, unless zero, says that such a driver keeps room for LeastSize. A VM that has
	// waited so long to be admitted wakes with that size, and heeds no larger Size and no Grant until
	// it is admitted. The driver may release that room only while it sees no Reserved.
	WakeAnywayAfter units.Millis `json:"wakeAnywayAfterMs,omitempty"`
	// AwaitingCapacity says that the driver may yet find room for what the VM is Owed, so its allocations go on waiting.
	AwaitingCapacity bool `json:"seekingRoom,omitempty"`
}

// Sleep is what a runner that can put its VM to sleep says of that.
type Sleep struct {
	// Request is the latest that has been acted on.
	Request string `json:"request,omitempty"`
	// Failure is why the latest attempt to sleep, or to resume, failed.
	Failure *Problem `json:"failure,omitempty"`
	// Number counts the VM's sleeps under this runner, from 1.
	Number int64 `json:"number,omitempty"`
	// The rest is set in phase Sleeping. WakeSize is the room that the VM needs to wake.
	Since        time.Time   `json:"since,omitzero"`
	WakeSize     Size        `json:"wakeSize,omitzero"`
	SnapshotSize units.Bytes `json:"saved,omitempty"`
	// MinWakeSize is what it can wake with: the machine's least CPU, and the memory that the guest
	// kept. It is zero if the runner is of a release that wakes only when it is admitted.
	MinWakeSize Size `json:"leastSize,omitzero"`
	// Reserved is whether it counts on room for that.
	Reserved bool `json:"reserved,omitempty"`
	// WakeReason is why it wants to wake.
	WakeReason string `json:"waking,omitempty"`
}

// The reasons of a Sleep's Failure.
const (
	// ReasonNotSaved is a VM that runs on.
	ReasonNotSaved = "NotSaved"
	// ReasonNotWoken is a VM that sleeps on, and tries again, because QEMU did not start.
	ReasonNotWoken = "NotWoken"
	// ReasonStateDamaged is a VM that was booted from its disks.
	ReasonStateDamaged = "StateDamaged"
)
