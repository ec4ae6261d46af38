package v1

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	maxTarget      = 95
	maxBoost       = 10 * time.Minute
	maxShrinkAfter = 24 * time.Hour
	// maxIdentifier is the length of the longest name in Postgres.
	maxIdentifier = 63
)

// AutoscalingSettings returns a defaulted VM's effective settings, or nil if autoscaling is off. The
// spec takes precedence, then NeonVM's label, then a policy. Invalid settings turn it off.
func (vm *VirtualMachine) AutoscalingSettings() *scaling.Settings {
	settings, errs := vm.annotatedSettings()
	enabled, a := vm.Labels[LabelAutoscaling] == "true", vm.Spec.Autoscaling
	if p := vm.Status.Policy; p != nil && !vm.ChoosesAutoscaling() {
		a = p.Autoscaling
	}
	if a != nil {
		settings, errs = a.settings(&vm.Spec.Guest)
		enabled = *cmp.Or(a.Enabled, new(true))
	}
	if !enabled || len(errs) > 0 {
		return nil
	}
	return settings
}

// ChoosesAutoscaling reports whether a VM itself turns autoscaling on or off, which no policy overrules.
func (vm *VirtualMachine) ChoosesAutoscaling() bool {
	_, labelled := vm.Labels[LabelAutoscaling]
	return labelled || vm.Spec.Autoscaling != nil
}

// WhenNoRoom returns what a VM does when its node has no capacity for it to grow. The VM's own setting
// takes precedence over a policy's.
func (vm *VirtualMachine) WhenNoRoom() NoRoomAction {
	label, chosen := vm.Labels[LabelAutoMigration]
	migrates := label == "true"
	if a := vm.Spec.Autoscaling; a != nil && a.MigrateToGrow != nil {
		chosen, migrates = true, *a.MigrateToGrow
	}
	switch p := vm.Status.Policy; {
	case migrates:
		return NoRoomMigrate
	case !chosen && p != nil:
		return cmp.Or(p.WhenNoRoom, NoRoomWait)
	default:
		return NoRoomWait
	}
}

// MayMigrateToGrow reports whether a VM may be migrated when its node has no capacity for it to grow.
func (vm *VirtualMachine) MayMigrateToGrow() bool { return vm.WhenNoRoom() == NoRoomMigrate }

func (vm *VirtualMachine) validateAutoscaling() field.ErrorList {
	g := &vm.Spec.Guest
	if len(g.validateSize(field.NewPath("spec", "guest"))) > 0 {
		// The bounds cannot be checked against an invalid size.
		return nil
	}
	_, errs := vm.annotatedSettings()
	if a := vm.Spec.Autoscaling; a != nil {
		_, more := a.settings(g)
		errs = append(errs, more...)
	}
	return errs
}

func defaultSettings(g *Guest) *scaling.Settings {
	return &scaling.Settings{
		CPU: scaling.Resource[units.MilliCPU]{
			Min: g.CPUs.Min.Milli(), Max: g.CPUs.Max.Milli(), Step: units.CPU / 4, Target: 90,
			ShrinkAfter: units.ToMillis(15 * time.Second),
		},
		Memory: scaling.Resource[units.Bytes]{
			Min: g.Memory(g.MemorySlots.Min), Max: g.Memory(g.MemorySlots.Max), Step: g.Memory(1), Target: 75,
			ShrinkAfter: units.ToMillis(30 * time.Second),
		},
		Headroom:    g.Memory(1),
		CacheTarget: 90,
		Boost:       scaling.Boost{CPU: 2 * units.CPU, Duration: units.ToMillis(10 * time.Second)},
		Postgres:    &guestapi.Postgres{},
	}
}

func (a *Autoscaling) settings(g *Guest) (*scaling.Settings, field.ErrorList) {
	s, p := defaultSettings(g), field.NewPath("spec", "autoscaling")
	cpu, memory, boost := p.Child("cpu"), p.Child("memory"), p.Child("startupBoost")
	least, most := s.Memory.Min, s.Memory.Max
	errs := slices.Concat(
		setCPU(&s.CPU.Min, a.CPU.Min, cpu.Child("min"), g.CPUs.Min, g.CPUs.Max),
		setCPU(&s.CPU.Max, a.CPU.Max, cpu.Child("max"), g.CPUs.Min, g.CPUs.Max),
		setCPU(&s.CPU.Step, a.CPU.Step, cpu.Child("step"), MinCPU, g.CPUs.Max),
		setPercent(&s.CPU.Target, a.CPU.TargetPercent, cpu.Child("targetPercent")),
		setDuration(&s.CPU.ShrinkAfter, a.CPU.ShrinkAfter, cpu.Child("shrinkAfter"), time.Second, maxShrinkAfter),
		setSlots(&s.Memory.Min, a.Memory.Min, memory.Child("min"), g, least, most),
		setSlots(&s.Memory.Max, a.Memory.Max, memory.Child("max"), g, least, most),
		setSlots(&s.Headroom, a.Memory.Headroom, memory.Child("headroom"), g, 0, maxMemory),
		setPercent(&s.Memory.Target, a.Memory.TargetPercent, memory.Child("targetPercent")),
		setDuration(&s.Memory.ShrinkAfter, a.Memory.ShrinkAfter, memory.Child("shrinkAfter"), time.Second, maxShrinkAfter),
		setCPU(&s.Boost.CPU, a.StartupBoost.CPUs, boost.Child("cpus"), MinCPU, MaxCPU),
		setDuration(&s.Boost.Duration, a.StartupBoost.Duration, boost.Child("duration"), 0, maxBoost),
		a.Postgres.validate(p.Child("postgres")),
	)
	s.Postgres = &guestapi.Postgres{User: a.Postgres.User, Database: a.Postgres.Database, Port: uint16(a.Postgres.Port)}
	if !*cmp.Or(a.Postgres.Enabled, new(true)) {
		s.Postgres = nil
	}
	return s, slices.Concat(errs, ordered(s.CPU, cpu.Child("min")), ordered(s.Memory, memory.Child("min")))
}

func (c PostgresCaches) validate(p *field.Path) field.ErrorList {
	name := func(p *field.Path, value string) field.ErrorList {
		if len(value) > maxIdentifier || strings.ContainsRune(value, 0) {
			return invalid(p, value, fmt.Sprintf("must have at most %d bytes, and no NUL", maxIdentifier))
		}
		return nil
	}
	return slices.Concat(name(p.Child("user"), c.User), name(p.Child("database"), c.Database),
		between(p.Child("port"), c.Port, 0, 65535))
}

func ordered[T scaling.Amount](r scaling.Resource[T], minimum *field.Path) field.ErrorList {
	if r.Min > r.Max {
		return invalid(minimum, r.Min.String(), fmt.Sprintf("must not be more than max (%s)", r.Max))
	}
	return nil
}

// Each of these replaces a default with a value, if that is given and is valid.

func setCPU(to *units.MilliCPU, value CPU, p *field.Path, lo, hi CPU) field.ErrorList {
	if value == 0 {
		return nil
	}
	errs := between(p, value, lo, hi)
	if errs == nil {
		*to = value.Milli()
	}
	return errs
}

func setSlots(to *units.Bytes, value *resource.Quantity, p *field.Path, g *Guest, lo, hi units.Bytes) field.ErrorList {
	switch slot := g.Memory(1); {
	case value == nil:
	case value.CmpInt64(int64(lo)) < 0 || value.CmpInt64(int64(hi)) > 0:
		return invalid(p, value.String(), fmt.Sprintf("must be from %s to %s", lo, hi))
	case slot <= 0 || units.Bytes(value.Value())%slot != 0:
		return invalid(p, value.String(), fmt.Sprintf("must be a multiple of the slot size, %s", slot))
	default:
		*to = units.Bytes(value.Value())
	}
	return nil
}

func setPercent(to *units.Percent, value *int32, p *field.Path) field.ErrorList {
	if value == nil {
		return nil
	}
	*to = units.Percent(*value)
	return between(p, *value, 10, maxTarget)
}

func setDuration(to *units.Millis, value *metav1.Duration, p *field.Path, lo, hi time.Duration) field.ErrorList {
	if value == nil {
		return nil
	}
	if value.Duration < lo || value.Duration > hi {
		return invalid(p, value.Duration.String(), fmt.Sprintf("must be from %s to %s", lo, hi))
	}
	*to = units.ToMillis(value.Duration)
	return nil
}
