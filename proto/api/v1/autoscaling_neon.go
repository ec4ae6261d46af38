package v1

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
)

// NeonVM's way to ask for autoscaling.
const (
	// LabelAutoscaling turns autoscaling on when it is "true".
	LabelAutoscaling = "autoscaling.neon.tech/enabled"
	// LabelAutoMigration allows automatic migrations when it is "true".
	LabelAutoMigration = "autoscaling.neon.tech/auto-migration-enabled"
	// AnnotationBounds holds JSON such as {"min":{"cpu":"250m","mem":"1Gi"},"max":{"cpu":1,"mem":"4Gi"}}.
	AnnotationBounds = "autoscaling.neon.tech/bounds"
	// AnnotationScalingUnit holds JSON such as {"vCPUs":0.25,"mem":"1Gi"}.
	AnnotationScalingUnit = "autoscaling.neon.tech/scaling-unit"
	// AnnotationScalingConfig holds JSON such as {"memoryUsageFractionTarget":0.75}.
	AnnotationScalingConfig = "autoscaling.neon.tech/config"
	// AnnotationEndpointID names a VM in usage events. One without it has none.
	AnnotationEndpointID = "autoscaling.neon.tech/billing-endpoint-id"
)

// reader parses and validates one JSON value.
type reader func(p *field.Path, value json.RawMessage) field.ErrorList

// annotatedSettings returns what the annotations say, whether or not the label is there.
func (vm *VirtualMachine) annotatedSettings() (*scaling.Settings, field.ErrorList) {
	g := &vm.Spec.Guest
	s := defaultSettings(g)
	least, most := s.Memory.Min, s.Memory.Max
	s.Together, s.CPU.ShrinkAfter, s.Memory.Step = true, s.Memory.ShrinkAfter, units.GiB.RoundUp(max(g.Memory(1), 1))
	bound := func(cpu *units.MilliCPU, memory *units.Bytes) reader {
		return object(map[string]reader{
			"cpu": readCPU(cpu, g.CPUs.Min, g.CPUs.Max), "mem": readSlots(memory, g, least, most),
		}, nil)
	}
	annotations := field.NewPath("metadata", "annotations")
	read := func(key string, r reader) field.ErrorList {
		if text, given := vm.Annotations[key]; given {
			return r(annotations.Key(key), json.RawMessage(text))
		}
		return nil
	}
	errs := slices.Concat(
		read(AnnotationBounds,
			object(map[string]reader{"min": bound(&s.CPU.Min, &s.Memory.Min), "max": bound(&s.CPU.Max, &s.Memory.Max)}, nil)),
		read(AnnotationScalingUnit, object(map[string]reader{
			"vCPUs": readCPU(&s.CPU.Step, MinCPU, MaxCPU), "mem": readSlots(&s.Memory.Step, g, g.Memory(1), maxMemory),
		}, nil)),
		read(AnnotationScalingConfig, object(map[string]reader{
			"loadAverageFractionTarget": readFraction(&s.CPU.Target, 2),
			"memoryUsageFractionTarget": readFraction(&s.Memory.Target, 1),
			"memoryTotalFractionTarget": readFraction(&s.CacheTarget, 1),
		}, isTuningKey)),
	)
	// A load average can exceed the CPUs that there are. Their use cannot, and would never be over such a target.
	s.CPU.Target, s.Memory.Target = min(s.CPU.Target, maxTarget), min(s.Memory.Target, maxTarget)
	s.Headroom = s.Memory.Step
	minimum := annotations.Key(AnnotationBounds).Child("min")
	return s, slices.Concat(errs, ordered(s.CPU, minimum.Child("cpu")), ordered(s.Memory, minimum.Child("mem")))
}

// isTuningKey reports whether a key of the config tunes an estimate that Bellows does not make.
func isTuningKey(key string) bool {
	return strings.HasPrefix(key, "lfc") || strings.HasPrefix(key, "enableLFC") || strings.HasPrefix(key, "cpu")
}

// autoscalingWarnings names the labels and annotations that have no effect.
func (vm *VirtualMachine) autoscalingWarnings() (warnings []string) {
	warn := func(what, why string) { warnings = append(warnings, what+" has no effect: "+why) }
	for _, key := range []string{LabelAutoscaling, LabelAutoMigration} {
		if value, given := vm.Labels[key]; given && value != "true" && value != "false" {
			warn("the label "+key, fmt.Sprintf(`it is %q, and only "true" turns it on`, value))
		}
	}
	_, labelled := vm.Labels[LabelAutoscaling]
	if labelled && vm.Spec.Autoscaling != nil {
		warn("the label "+LabelAutoscaling, "spec.autoscaling overrides it")
	}
	for _, key := range []string{AnnotationBounds, AnnotationScalingUnit, AnnotationScalingConfig} {
		if _, given := vm.Annotations[key]; given && vm.Spec.Autoscaling != nil {
			warn("the annotation "+key, "spec.autoscaling overrides it")
		} else if given && !labelled {
			warn("the annotation "+key, "the VM lacks the label "+LabelAutoscaling)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(vm.Annotations)) {
		known := []string{AnnotationBounds, AnnotationScalingUnit, AnnotationScalingConfig, AnnotationEndpointID}
		if strings.HasPrefix(key, "autoscaling.neon.tech/") && !slices.Contains(known, key) {
			warn("the annotation "+key,
				"this release reads only bounds, scaling-unit, config and billing-endpoint-id under that prefix")
		}
	}
	var config map[string]json.RawMessage
	_ = json.Unmarshal([]byte(vm.Annotations[AnnotationScalingConfig]), &config) // Validation reports that.
	for _, key := range slices.Sorted(maps.Keys(config)) {
		if isTuningKey(key) {
			warn(key+" in the annotation "+AnnotationScalingConfig, "Bellows scales on CPU use, pressure and refaults")
		}
	}
	return warnings
}

// object reads a JSON object with these keys, of which any may be left out.
func object(keys map[string]reader, ignored func(key string) bool) reader {
	return func(p *field.Path, value json.RawMessage) (errs field.ErrorList) {
		var given map[string]json.RawMessage
		if err := json.Unmarshal(value, &given); err != nil {
			detail := "must be a JSON object"
			if !json.Valid(value) {
				detail += ": " + err.Error()
			}
			return invalid(p, field.OmitValueType{}, detail)
		}
		for _, key := range slices.Sorted(maps.Keys(given)) {
			switch read, known := keys[key]; {
			case known && !bytes.Equal(given[key], []byte("null")):
				errs = append(errs, read(p.Child(key), given[key])...)
			case !known && (ignored == nil || !ignored(key)):
				errs = append(errs,
					field.Forbidden(p.Child(key), "unknown key; the keys are "+strings.Join(slices.Sorted(maps.Keys(keys)), ", ")))
			}
		}
		return errs
	}
}

// scalar returns a JSON number or string as text.
func scalar(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

func readCPU(to *units.MilliCPU, lo, hi CPU) reader {
	return func(p *field.Path, value json.RawMessage) field.ErrorList {
		cpu, err := ParseCPU(scalar(value))
		if err != nil {
			return invalid(p, field.OmitValueType{}, err.Error())
		}
		return setCPU(to, cpu, p, lo, hi)
	}
}

func readSlots(to *units.Bytes, g *Guest, lo, hi units.Bytes) reader {
	return func(p *field.Path, value json.RawMessage) field.ErrorList {
		size, err := ParseQuantity(scalar(value))
		if err != nil {
			return invalid(p, field.OmitValueType{}, err.Error())
		}
		return setSlots(to, &size, p, g, lo, hi)
	}
}

func readFraction(to *units.Percent, most float64) reader {
	const least = 0.01
	return func(p *field.Path, value json.RawMessage) field.ErrorList {
		fraction, err := strconv.ParseFloat(scalar(value), 64)
		if inRange := least <= fraction && fraction <= most; err != nil || !inRange {
			return invalid(p, scalar(value), fmt.Sprintf("must be a number from %v to %v", least, most))
		}
		*to = units.Percent(math.Round(fraction * 100))
		return nil
	}
}
