package runnerapi

import (
	"time"

	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
)

// Grant is the room that a driver has reserved for a VM that scales itself.
//
// A runner asks for room, and gives it back, through Scaling.Asked. It stops using room
// before it says that it asks for less, and begins a new round when it does. It heeds only
// a Grant of its present round, so one that was on its way cannot promise what the driver
// has since released. A driver may thus release at once whatever is not asked for or in use,
// and must keep all that it has granted and that is still asked for.
type Grant struct {
	Size Size `json:"size"`
	// Round repeats that of the Scaling that this answers. A runner starts at zero.
	Round int64 `json:"round"`
	// Refusal, unless empty, says why Size has less memory than is needed. Without one, more is to come.
	Refusal Refusal `json:"refusal,omitempty"`
}

// Refusal is a driver's answer to a need for memory that it cannot meet.
type Refusal string

const (
	// RefusedTemporarily means that the node is full, and room may yet appear.
	RefusedTemporarily Refusal = "ForNow"
	// RefusedPermanently means that waiting will not help.
	RefusedPermanently Refusal = "ForGood"
)

// Scaling is what a driver needs to know of a VM that scales itself.
type Scaling struct {
	// Needed is the size that the load calls for, within the bounds.
	Needed Size `json:"needed"`
	// Requested adds headroom and any boost, neither of which is worth a migration. It is never
	// less than Needed, or than the size that the VM has or is being given.
	Requested Size `json:"asked"`
	// Granted is the room that the runner counts on. It is never more than Asked.
	Granted Size  `json:"granted"`
	Round   int64 `json:"round"`
	// Urgent means that the load needs more than Granted now, and not just in a spike.
	Urgent bool `json:"pressing,omitempty"`
	// Latest is the latest decision.
	Latest *Decision `json:"latest,omitempty"`
}

// Decision is one change of size that a VM has chosen for itself.
type Decision struct {
	// Number counts the decisions since the VM booted, from 1.
	Number int64 `json:"number"`
	From   Size  `json:"from"`
	To     Size  `json:"to"`
	// Reason is one word in CamelCase.
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// The stages, of which those that were not reached are zero. Signal is when the sample
	// that it rests on reached the runner, Granted when there was room for it, Plugged when
	// QEMU had taken the change, and Confirmed when the guest said that it has the size.
	Signal    time.Time `json:"signal,omitzero"`
	Decided   time.Time `json:"decided"`
	Granted   time.Time `json:"granted,omitzero"`
	Plugged   time.Time `json:"plugged,omitzero"`
	Confirmed time.Time `json:"confirmed,omitzero"`
	// Failure is why it fell short. A decision that a later one overtook has none.
	Failure *Problem `json:"failure,omitempty"`
}

// Explanation says why a VM that scales itself has its size.
type Explanation struct {
	Time     time.Time        `json:"time"`
	Settings scaling.Settings `json:"settings"`
	Size     Size             `json:"size"`
	Scaling  Scaling          `json:"scaling"`
	// Load is nil while the guest sends no signals.
	Load   *Load   `json:"load,omitempty"`
	CPU    Reasons `json:"cpu"`
	Memory Reasons `json:"memory"`
	// Caches is the agent's word on the workload's own caches.
	Caches string `json:"caches,omitempty"`
	// Decisions are the latest ones, oldest first.
	Decisions []Decision `json:"decisions"`
}

// Reasons say why a VM has no other amount of a resource now.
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

// Max returns the more of each resource.
func (s Size) Max(o Size) Size { return Size{CPU: max(s.CPU, o.CPU), Memory: max(s.Memory, o.Memory)} }

// Min returns the less of each resource.
func (s Size) Min(o Size) Size { return Size{CPU: min(s.CPU, o.CPU), Memory: min(s.Memory, o.Memory)} }

// Covers reports whether s has as much of each resource as o.
func (s Size) Covers(o Size) bool { return s.Max(o) == s }
