package runnerapi

import (
	"time"

	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
)

// Grant is the CPU and memory that a driver has reserved for an autoscaled VM.
//
// A runner requests and releases capacity through Scaling.Requested. Before it requests less, it stops using
// the difference and starts a new round. It accepts only a Grant of its current round, so a Grant that was in
// flight cannot promise capacity that the driver has since released. A driver may therefore release at once
// whatever is neither requested nor in use, and must keep whatever it has granted that is still requested.
type Grant struct {
	Size Size `json:"size"`
	// Round repeats that of the Scaling that this answers. A runner starts at zero.
	Round int64 `json:"round"`
	// Refusal, if set, says why Size has less memory than is needed. If unset, a larger grant will follow.
	Refusal Refusal `json:"refusal,omitempty"`
}

// Refusal is a driver's answer to a need for memory that it cannot meet.
type Refusal string

const (
	// RefusedTemporarily means that the node is full, but capacity may become free.
	RefusedTemporarily Refusal = "ForNow"
	// RefusedPermanently means that waiting will not help.
	RefusedPermanently Refusal = "ForGood"
)

// Scaling is the autoscaler's state as a driver needs it.
type Scaling struct {
	// Needed is the size that the load requires, within the bounds.
	Needed Size `json:"needed"`
	// Requested adds headroom and any startup boost, neither of which justifies a migration. It is never
	// less than Needed, the current size, or the size of a resize in progress.
	Requested Size `json:"asked"`
	// Granted is the capacity that the runner relies on. It is never more than Requested.
	Granted Size  `json:"granted"`
	Round   int64 `json:"round"`
	// Urgent means that sustained load, not just a spike, needs more than Granted.
	Urgent bool      `json:"pressing,omitempty"`
	Latest *Decision `json:"latest,omitempty"`
}

// Decision is one resize that the autoscaler chose.
type Decision struct {
	// Number counts the decisions since the VM booted, from 1.
	Number int64 `json:"number"`
	From   Size  `json:"from"`
	To     Size  `json:"to"`
	// Reason is one word in CamelCase.
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// The times of its stages, zero if not reached: the triggering sample arrived (Signal), capacity was
	// granted (Granted), QEMU applied the change (Plugged), and the guest reported the new size (Confirmed).
	Signal    time.Time `json:"signal,omitzero"`
	Decided   time.Time `json:"decided"`
	Granted   time.Time `json:"granted,omitzero"`
	Plugged   time.Time `json:"plugged,omitzero"`
	Confirmed time.Time `json:"confirmed,omitzero"`
	// Failure is why the size was not reached. A superseded decision has none.
	Failure *Problem `json:"failure,omitempty"`
}

// Explanation says why an autoscaled VM has its current size.
type Explanation struct {
	Time     time.Time        `json:"time"`
	Settings scaling.Settings `json:"settings"`
	Size     Size             `json:"size"`
	Scaling  Scaling          `json:"scaling"`
	// Load is nil while the guest sends no signals.
	Load   *Load   `json:"load,omitempty"`
	CPU    Reasons `json:"cpu"`
	Memory Reasons `json:"memory"`
	// Caches is the agent's report on tuning the workload's own caches.
	Caches string `json:"caches,omitempty"`
	// Decisions are the latest ones, oldest first.
	Decisions []Decision `json:"decisions"`
}

// Reasons say why the autoscaler neither grows nor shrinks a resource now.
type Reasons struct {
	NotLarger  string `json:"notLarger"`
	NotSmaller string `json:"notSmaller"`
}

// Load is what a guest uses.
type Load struct {
	// CPU includes time for which the guest was throttled.
	CPU units.MilliCPU `json:"milliCPU"`
	// CPUWaiting and MemoryStalled are shares of time.
	CPUWaiting    units.Percent `json:"cpuWaitingPercent"`
	MemoryStalled units.Percent `json:"memoryStalledPercent"`
	// Memory is what cannot be reclaimed, and what is swapped out.
	Memory    units.Bytes `json:"memory"`
	Anonymous units.Bytes `json:"anonymous"`
	Cache     units.Bytes `json:"cache"`
	Swapped   units.Bytes `json:"swapped"`
	// KernelMemory is how full the memory is that can hold the kernel's own data.
	KernelMemory units.Percent `json:"kernelMemoryPercent"`
	OOMKills     int64         `json:"oomKills"`
}
