package runnerapi

import (
	"reflect"
	"time"

	"github.com/bellows-vm/bellows/proto/history"
)

// Usage is what a VM has been given, and what it has used.
type Usage struct {
	// Boot names the VM's life from one boot to its end, over all its migrations.
	Boot string `json:"boot,omitempty"`
	// Records are those that no driver has acknowledged, oldest first.
	Records []UsageRecord `json:"records,omitempty"`
	// Recent is what the guest has really used of late.
	Recent Size `json:"recent,omitzero"`
	// History is that of this boot. It is renewed about once a minute.
	History *history.Use `json:"history,omitempty"`
}

// UsageRecord is what a VM was given in one window of time. It never changes, and is the same
// on every runner that has it.
type UsageRecord struct {
	// Number counts from 1 within a boot.
	Number int64     `json:"n"`
	Start  time.Time `json:"start"`
	Stop   time.Time `json:"stop"`
	// ActiveSeconds is the time for which the VM ran, and CPUSeconds that time multiplied by
	// its CPUs. What is left of a second goes into the next record.
	ActiveSeconds int64 `json:"active"`
	CPUSeconds    int64 `json:"cpu"`
}

// UsageReceipt lets a runner forget the records of a boot up to a number.
type UsageReceipt struct {
	Boot    string `json:"boot"`
	Through int64  `json:"through"`
}

// Measured reports whether the guest has been sampled, which makes OOMKills known.
func (o Observed) Measured() bool { return o.Usage != nil && o.Usage.History != nil }

// EqualExceptUsage reports whether a driver that does not meter can ignore the step from o to next.
// It cannot ignore the first sample.
func (o Observed) EqualExceptUsage(next Observed) bool {
	if o.Measured() != next.Measured() {
		return false
	}
	o.Usage, next.Usage = nil, nil
	return reflect.DeepEqual(o, next)
}
