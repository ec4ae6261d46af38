package v1

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/bellows-vm/bellows/proto/units"
)

func TestPolicyValidationNamesTheField(t *testing.T) {
	for spec, want := range map[string]string{
		`{}`: "",
		`{"autoscaling":{"memory":{"min":"1G","max":"1500M","headroom":"0"}}}`: "",
		`{"selector":null}`: "spec.selector",
		`{"selector":{"matchExpressions":[{"key":"a","operator":"Is"}]}}`: "spec.selector.matchExpressions[0].operator",
		`{"mode":"auto"}`:                                      "spec.mode",
		`{"whenNoRoom":"Move"}`:                                "spec.whenNoRoom",
		`{"minConfidence":"Some"}`:                             "spec.minConfidence",
		`{"canaryPercent":101}`:                                "spec.canaryPercent",
		`{"observationPeriod":"0s"}`:                           "spec.observationPeriod",
		`{"budget":{"vms":-1}}`:                                "spec.budget.vms",
		`{"budget":{"cycle":"1ms"}}`:                           "spec.budget.cycle",
		`{"autoscaling":{"enabled":false}}`:                    "spec.autoscaling.enabled",
		`{"autoscaling":{"migrateToGrow":true}}`:               "spec.autoscaling.migrateToGrow",
		`{"autoscaling":{"cpu":{"min":2,"max":1}}}`:            "spec.autoscaling.cpu.min",
		`{"autoscaling":{"memory":{"min":"2Gi","max":"1Gi"}}}`: "spec.autoscaling.memory.min",
		`{"autoscaling":{"memory":{"max":"512"}}}`:             "spec.autoscaling.memory.max",
	} {
		var p ScalingPolicy
		for _, text := range []string{`{"metadata":{"name":"p"},"spec":{"selector":{}}}`, `{"spec":` + spec + `}`} {
			if err := json.Unmarshal([]byte(text), &p); err != nil {
				t.Fatal(err)
			}
		}
		p.Default()
		if errs := p.Validate(); want == "" && len(errs) > 0 || want != "" && (len(errs) != 1 || errs[0].Field != want) {
			t.Errorf("%s: got %v, want an error at %q", spec, errs, want)
		}
	}
}

func TestFittedSettingsAreValidForAnyGuest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	cpu := func() CPU { return MinCPU + CPU(random.IntN(8000)) }
	memory := func() units.Bytes { return units.MiB + units.Bytes(random.Int64N(int64(16*units.GiB))) }
	for range 2000 {
		g := Guest{MemorySlotSize: Quantity(128 * units.MiB << random.IntN(4))}
		g.CPUs.Min, g.MemorySlots.Min = cpu(), 1+random.Int32N(8)
		g.CPUs.Max, g.MemorySlots.Max = g.CPUs.Min+CPU(random.IntN(4000)), g.MemorySlots.Min+random.Int32N(8)
		leastCPU, least := cpu(), memory()
		a := Autoscaling{
			CPU: CPUAutoscaling{Min: leastCPU, Max: leastCPU + cpu(), Step: cpu()},
			Memory: MemoryAutoscaling{
				Min: new(Quantity(least)), Max: new(Quantity(least + memory()/8)), Headroom: new(Quantity(memory())),
			},
		}
		if _, errs := a.Fit(&g).settings(&g); len(errs) > 0 {
			t.Fatalf("%+v for %+v: %v", a, g, errs)
		}
	}
}
