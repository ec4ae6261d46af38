package v1

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/bellows-vm/bellows/proto/units"
)

// IOLimits keep a VM from starving its neighbours of disk and network bandwidth. They are enforced
// outside the guest, and can be changed while it runs. Unset or zero means no limit.
type IOLimits struct {
	// DiskIOPS limits reads plus writes per second, over all disks.
	DiskIOPS int64 `json:"diskIOPS,omitempty"`
	// DiskBandwidth limits bytes read plus written per second, over all disks.
	DiskBandwidth *resource.Quantity `json:"diskBandwidth,omitempty"`
	// IngressBandwidth limits bytes received per second, over both interfaces.
	IngressBandwidth *resource.Quantity `json:"ingressBandwidth,omitempty"`
	// EgressBandwidth limits bytes sent per second, over both interfaces.
	EgressBandwidth *resource.Quantity `json:"egressBandwidth,omitempty"`
}

// ConditionIOLimitsNotEnforced is present while spec.ioLimits could not be applied.
const ConditionIOLimitsNotEnforced = "IOLimitsNotEnforced"

// A guest can barely boot below these minimums.
const (
	minIOPS, maxIOPS           = 10, 100_000_000
	minBandwidth, maxBandwidth = 128 * units.KiB, units.TiB
)

func (l *IOLimits) validate(p *field.Path) (errs field.ErrorList) {
	if l == nil {
		return nil
	}
	if l.DiskIOPS != 0 && (l.DiskIOPS < minIOPS || l.DiskIOPS > maxIOPS) {
		errs = append(errs, field.Invalid(p.Child("diskIOPS"), l.DiskIOPS,
			fmt.Sprintf("must be from %d to %d, or 0 for no limit", minIOPS, maxIOPS)))
	}
	return slices.Concat(errs,
		validateBandwidth(p.Child("diskBandwidth"), l.DiskBandwidth),
		validateBandwidth(p.Child("ingressBandwidth"), l.IngressBandwidth),
		validateBandwidth(p.Child("egressBandwidth"), l.EgressBandwidth),
	)
}

func validateBandwidth(p *field.Path, q *resource.Quantity) field.ErrorList {
	if q != nil && q.CmpInt64(q.Value()) != 0 && q.CmpInt64(int64(maxBandwidth)) <= 0 {
		return invalid(p, q.String(), "must be a whole number of bytes a second")
	}
	if q == nil || q.IsZero() || q.CmpInt64(int64(minBandwidth)) >= 0 && q.CmpInt64(int64(maxBandwidth)) <= 0 {
		return nil
	}
	return invalid(p, q.String(),
		fmt.Sprintf("must be from %s to %s (bytes a second), or 0 for no limit", minBandwidth, maxBandwidth))
}
