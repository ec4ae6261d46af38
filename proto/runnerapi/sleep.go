package runnerapi

import (
	"time"

	"github.com/bellows-vm/bellows/proto/units"
)

// SleepFile is in a runner's directory while its VM is suspended. A runner that finds it at startup
// takes over that VM instead of booting one.
const SleepFile = "sleep.state"

// SleepMemoryFile is beside it, with the guest's memory.
const SleepMemoryFile = "sleep.memory"

// SleepSpec says when a VM is suspended and resumed.
type SleepSpec struct {
	// AfterIdle, if set, suspends the VM after that long with no traffic and at most IdleCPU in use.
	AfterIdle units.Millis   `json:"afterIdleMs,omitempty"`
	IdleCPU   units.MilliCPU `json:"idleMilliCPU,omitempty"`
	// RequestToken, if set, identifies a request that is carried out once: to suspend if Suspend, else to resume.
	RequestToken string `json:"request,omitempty"`
	Suspend      bool   `json:"suspend,omitempty"`
	// NeedsApproval means that the driver releases a suspended VM's capacity, so the VM must not resume
	// until the driver has it back. The runner numbers each suspend, and reports a WakeReason, which it
	// never clears, when it wants to resume. The driver approves by echoing the number in ApprovedSuspend.
	NeedsApproval   bool  `json:"gated,omitempty"`
	ApprovedSuspend int64 `json:"admitted,omitempty"`
	// ApprovalTimeout, if set, means that the driver keeps MinWakeSize reserved. After waiting this long,
	// the VM resumes at that size, and ignores any larger Size and any Grant until it is approved. The
	// driver may release that reservation only while Sleep.Reserved is false.
	ApprovalTimeout units.Millis `json:"wakeAnywayAfterMs,omitempty"`
	// AwaitingCapacity means that the driver may still find capacity for RegrowTo, so allocations keep waiting.
	AwaitingCapacity bool `json:"seekingRoom,omitempty"`
}

// Sleep is a runner's report on suspend and resume.
type Sleep struct {
	// RequestToken is the latest SleepSpec.RequestToken that was carried out.
	RequestToken string `json:"request,omitempty"`
	// Failure is why the latest suspend or resume failed.
	Failure *Problem `json:"failure,omitempty"`
	// SuspendNumber counts the suspends under this runner, from 1.
	SuspendNumber int64 `json:"number,omitempty"`
	// The rest is set in phase Sleeping. WakeSize is the capacity that the VM requests in order to resume.
	Since        time.Time   `json:"since,omitzero"`
	WakeSize     Size        `json:"wakeSize,omitzero"`
	SnapshotSize units.Bytes `json:"saved,omitempty"`
	// MinWakeSize is the smallest size that it can resume at: the minimum CPU, and the memory that the
	// guest kept. It is zero if the runner is of a release that resumes only when approved.
	MinWakeSize Size `json:"leastSize,omitzero"`
	// Reserved is whether the runner relies on MinWakeSize being reserved.
	Reserved bool `json:"reserved,omitempty"`
	// WakeReason, if set, is why the VM is waiting to resume.
	WakeReason string `json:"waking,omitempty"`
}

// The reasons of a Sleep's Failure.
const (
	// ReasonNotSaved means that the snapshot could not be saved. The VM keeps running.
	ReasonNotSaved = "NotSaved"
	// ReasonNotWoken means that QEMU did not start. The VM stays suspended, and the runner retries.
	ReasonNotWoken = "NotWoken"
	// ReasonStateDamaged means that the snapshot was unreadable, so the VM was booted from its disks.
	ReasonStateDamaged = "StateDamaged"
)
