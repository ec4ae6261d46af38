package v1

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/bellows-vm/bellows/proto/units"
)

// IOLimits keep a VM from starving its neighbours' disks and network. They are enforced outside
// the guest, and may change while it runs. What is unset or zero is not limited.
type IOLimits struct {
	// DiskIOPS is the most reads and writes a second, on all the VM's disks together.
	DiskIOPS int64 `json:"diskIOPS,omitempty"`
	// DiskBandwidth is the most bytes a second that are read and written, on all its disks together.
	DiskBandwidth *resource.Quantity `json:"diskBandwidth,omitempty"`
	// IngressBandwidth is the most bytes a second that the guest receives, on both its interfaces together.
	IngressBandwidth *resource.Quantity `json:"ingressBandwidth,omitempty"`
	// EgressBandwidth is the most bytes a second that it sends, on both its interfaces together.
	EgressBandwidth *resource.Quantity `json:"egressBandwidth,omitempty"`
}

// ConditionIOLimitsNotEnforced is present while status.ioLimits falls short of spec.ioLimits, and an attempt
// has failed.
const ConditionIOLimitsNotEnforced = "IOLimitsNotEnforced"

// Below the least of these a guest hardly boots.
const (
	leastIOPS, mostIOPS           = 10, 100_000_000
	leastBandwidth, mostBandwidth = 128 * units.KiB, units.TiB
)

func (l *IOLimits) validate(p *field.Path) (errs field.ErrorList) {
	if l == nil {
		return nil
	}
	if l.DiskIOPS != 0 && (l.DiskIOPS < leastIOPS || l.DiskIOPS > mostIOPS) {
		errs = append(errs, field.Invalid(p.Child("diskIOPS"), l.DiskIOPS,
			fmt.Sprintf("must be from %d to %d, or 0 for no limit", leastIOPS, mostIOPS)))
	}
	return slices.Concat(errs,
		validateBandwidth(p.Child("diskBandwidth"), l.DiskBandwidth),
		validateBandwidth(p.Child("ingressBandwidth"), l.IngressBandwidth),
		validateBandwidth(p.Child("egressBandwidth"), l.EgressBandwidth),
	)
}

func validateBandwidth(p *field.Path, q *resource.Quantity) field.ErrorList {
	if q != nil && q.CmpInt64(q.Value()) != 0 && q.CmpInt64(int64(mostBandwidth)) <= 0 {
		return field.ErrorList{field.Invalid(p, q.String(), "must be a whole number of bytes a second")}
	}
	if q == nil || q.IsZero() || q.CmpInt64(int64(leastBandwidth)) >= 0 && q.CmpInt64(int64(mostBandwidth)) <= 0 {
		return nil
	}
	return field.ErrorList{field.Invalid(p, q.String(),
		fmt.Sprintf("must be from %s to %s (bytes a second), or 0 for no limit", leastBandwidth, mostBandwidth))}
}
