package runnerapi

import (
	"reflect"
	"time"

	"github.com/bellows-vm/bellows/proto/history"
	"github.com/bellows-vm/bellows/proto/units"
)

// Usage is a VM's billable allocation and its measured use.
type Usage struct {
	// Boot identifies one boot of the VM. Migrations keep it.
	Boot string `json:"boot,omitempty"`
	// Records are those that no driver has acknowledged, oldest first.
	Records []UsageRecord `json:"records,omitempty"`
	// Recent is the guest's recent measured use.
	Recent Size `json:"recent,omitzero"`
	// History is that of this boot. It is renewed about once a minute.
	History *history.Use `json:"history,omitempty"`
}

// UsageRecord is a VM's allocation during one time window. It is immutable, and identical on every runner that has it.
type UsageRecord struct {
	// Number counts from 1 within a boot.
	Number int64     `json:"n"`
	Start  time.Time `json:"start"`
	Stop   time.Time `json:"stop"`
	// ActiveSeconds is how long the VM ran, and CPUSeconds that time multiplied by its CPUs. Fractions of
	// a second carry over to the next record.
	ActiveSeconds int64 `json:"active"`
	CPUSeconds    int64 `json:"cpu"`
}

// UsageReceipt acknowledges the records of a boot up to a number, so that the runner can drop them.
type UsageReceipt struct {
	Boot    string `json:"boot"`
	Through int64  `json:"through"`
}

// Measured reports whether the guest has been sampled, which makes OOMKills known.
func (o Observed) Measured() bool { return o.Usage != nil && o.Usage.History != nil }

// EqualExceptUsage reports whether o and next differ only in Usage. The first sample counts as a difference.
func (o Observed) EqualExceptUsage(next Observed) bool {
	if o.Measured() != next.Measured() {
		return false
	}
	o.Usage, next.Usage = nil, nil
	return reflect.DeepEqual(o, next)
}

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
