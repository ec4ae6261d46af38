package v1

import (
	"cmp"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/bellows-vm/bellows/proto/units"
)

const maxPolicyPeriod = 7 * 24 * time.Hour

// Default fills in what the spec leaves out.
func (p *ScalingPolicy) Default() {
	s := &p.Spec
	s.Mode = cmp.Or(s.Mode, ModeRecommend)
	s.WhenNoRoom = cmp.Or(s.WhenNoRoom, NoRoomWait)
	s.MinConfidence = cmp.Or(s.MinConfidence, ConfidenceMedium)
	s.CanaryPercent = cmp.Or(s.CanaryPercent, new(int32(10)))
	s.ObservationPeriod = cmp.Or(s.ObservationPeriod, &metav1.Duration{Duration: 30 * time.Minute})
	s.Budget.VMs = cmp.Or(s.Budget.VMs, new(int32(10)))
	s.Budget.Cycle = cmp.Or(s.Budget.Cycle, &metav1.Duration{Duration: time.Minute})
}

// Validate returns everything that is wrong with a policy whose defaults are filled in.
func (p *ScalingPolicy) Validate() field.ErrorList {
	s, path := &p.Spec, field.NewPath("spec")
	errs := slices.Concat(
		validateMeta(&p.ObjectMeta, validation.DNS1123SubdomainMaxLength),
		metavalidation.ValidateLabelSelector(s.Selector, metavalidation.LabelSelectorValidationOptions{},
			path.Child("selector")),
		oneOf(path.Child("mode"), s.Mode, ModeObserve, ModeRecommend, ModeOneShot, ModeCanary, ModeAuto),
		s.Autoscaling.validateForAnyVM(path.Child("autoscaling")),
		oneOf(path.Child("whenNoRoom"), s.WhenNoRoom, NoRoomWait, NoRoomMigrate, NoRoomRestart),
		oneOf(path.Child("minConfidence"), s.MinConfidence, ConfidenceLow, ConfidenceMedium, ConfidenceHigh),
		between(path.Child("canaryPercent"), *s.CanaryPercent, 1, 100),
		setDuration(new(units.Millis), s.ObservationPeriod, path.Child("observationPeriod"), time.Second, maxPolicyPeriod),
		between(path.Child("budget", "vms"), *s.Budget.VMs, 1, math.MaxInt32),
		setDuration(new(units.Millis), s.Budget.Cycle, path.Child("budget", "cycle"), time.Second, maxPolicyPeriod),
	)
	if s.Selector == nil {
		errs = append(errs, field.Required(path.Child("selector"), "use {} for every VM in the namespace"))
	}
	return errs
}

// ValidateUpdate is Validate, since all of a policy may change.
func (p *ScalingPolicy) ValidateUpdate(*ScalingPolicy) field.ErrorList { return p.Validate() }

// validateForAnyVM finds the errors that Fit cannot correct.
func (a *Autoscaling) validateForAnyVM(p *field.Path) field.ErrorList {
	widest := Guest{MemorySlotSize: Quantity(units.MiB)}
	widest.CPUs.Min, widest.CPUs.Max = MinCPU, MaxCPU
	widest.MemorySlots.Min, widest.MemorySlots.Max = 1, int32(maxMemory/units.MiB)
	// A policy's memory need not be in whole slots of any size.
	whole := *a
	for _, q := range []**resource.Quantity{&whole.Memory.Min, &whole.Memory.Max, &whole.Memory.Headroom} {
		if *q != nil && (*q).CmpInt64(int64(units.MiB)) > 0 && (*q).CmpInt64(int64(maxMemory)) < 0 {
			*q = new(Quantity(units.Bytes((*q).Value()).RoundUp(units.MiB)))
		}
	}
	_, errs := whole.settings(&widest)
	if a.Enabled != nil && !*a.Enabled {
		errs = append(errs,
			field.Forbidden(p.Child("enabled"), "a policy turns autoscaling off with mode Observe or Recommend"))
	}
	if a.MigrateToGrow != nil {
		errs = append(errs, field.Forbidden(p.Child("migrateToGrow"), "in a policy, use spec.whenNoRoom"))
	}
	return errs
}
