package v1_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/scaling"
	"github.com/bellows-vm/bellows/proto/units"
)

// scalable has from 0.25 to 4 CPUs and from 512Mi to 8Gi, and NeonVM's label.
func scalable(annotations map[string]string) *v1.VirtualMachine {
	vm := &v1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{
			Name: "db", Labels: map[string]string{v1.LabelAutoscaling: "true"}, Annotations: annotations,
		},
	}
	vm.Spec.Guest = v1.Guest{
		CPUs: v1.CPUs{Min: 250, Max: 4000}, MemorySlotSize: resource.MustParse("512Mi"),
		MemorySlots: v1.MemorySlots{Min: 1, Max: 16},
		RootDisk:    v1.RootDisk{Image: "db"},
	}
	vm.Default()
	return vm
}

func TestNeonVMAnnotations(t *testing.T) {
	vm := scalable(map[string]string{
		v1.AnnotationBounds:      `{"min":{"cpu":"500m","mem":"1Gi"},"max":{"cpu":2,"mem":4294967296}}`,
		v1.AnnotationScalingUnit: `{"vCPUs":0.5,"mem":"2Gi"}`,
		v1.AnnotationScalingConfig: `{"loadAverageFractionTarget":0.8,"memoryUsageFractionTarget":0.57,` +
			`"memoryTotalFractionTarget":null,"enableLFCMetrics":true}`,
	})
	want := &scaling.Settings{
		CPU: scaling.Resource[units.MilliCPU]{Min: 500, Max: 2000, Step: 500, Target: 80, ShrinkAfter: 30_000},
		Memory: scaling.Resource[units.Bytes]{
			Min: units.GiB, Max: 4 * units.GiB, Step: 2 * units.GiB, Target: 57, ShrinkAfter: 30_000,
		},
		Together: true, Headroom: 2 * units.GiB, CacheTarget: 90, Boost: scaling.Boost{CPU: 2000, Duration: 10_000},
		Postgres: &guestapi.Postgres{},
	}
	if diff := cmp.Diff(want, vm.AutoscalingSettings()); diff != "" {
		t.Errorf("settings (-want +got):\n%s%v", diff, vm.Validate())
	}
	if got := strings.Join(vm.Warnings(), "\n"); !strings.Contains(got, "enableLFCMetrics in the annotation") {
		t.Errorf("warnings: %s", got)
	}
	vm.Annotations = map[string]string{
		"autoscaling.neon.tech/bound": "{}", v1.AnnotationScalingConfig: `{"loadAverageFractionTarget":2}`,
	}
	if got := strings.Join(vm.Warnings(), "\n"); !strings.Contains(got, "tech/bound has no effect") ||
		vm.AutoscalingSettings().CPU.Target != 95 {
		t.Errorf("the target is %s, with the warnings %s", vm.AutoscalingSettings().CPU.Target, got)
	}
	vm.Labels[v1.LabelAutoscaling] = "false"
	if vm.AutoscalingSettings() != nil {
		t.Error("the label does not turn autoscaling off")
	}
}

func TestSpecTakesThePlaceOfTheAnnotations(t *testing.T) {
	vm := scalable(map[string]string{v1.AnnotationBounds: `{"max":{"cpu":1}}`})
	vm.Labels[v1.LabelAutoMigration] = "true"
	vm.Spec.Autoscaling = &v1.Autoscaling{
		Memory:   v1.MemoryAutoscaling{Headroom: new(resource.MustParse("0"))},
		Postgres: v1.PostgresCaches{Enabled: new(false)},
	}
	if s := vm.AutoscalingSettings(); s.Together || s.CPU.Max != 4000 || s.Memory.Step != 512*units.MiB ||
		s.Headroom != 0 || s.Postgres != nil || !vm.MayMigrateToGrow() {
		t.Errorf("settings: %+v", s)
	}
	if got := strings.Join(vm.Warnings(), "\n"); strings.Count(got, "spec.autoscaling overrides it") != 2 {
		t.Errorf("warnings: %s", got)
	}
	vm.Spec.Autoscaling.Enabled, vm.Spec.Autoscaling.MigrateToGrow = new(false), new(false)
	if vm.AutoscalingSettings() != nil || vm.MayMigrateToGrow() {
		t.Error("the labels count in spite of the spec")
	}
}

func TestMalformedAnnotationsAreRefusedByKey(t *testing.T) {
	const bounds, unit, config = v1.AnnotationBounds, v1.AnnotationScalingUnit, v1.AnnotationScalingConfig
	for _, c := range [][3]string{
		{bounds, ``, "]: Invalid value: must be a JSON object: unexpected end"},
		{bounds, `{"min":{"cpu":1},}`, "]: Invalid value: must be a JSON object: invalid character"},
		{bounds, `{"min":1}`, "].min: Invalid value: must be a JSON object"},
		{bounds, `{"min":{"memory":"1Gi"}}`, "].min.memory: Forbidden: unknown key; the keys are cpu, mem"},
		{bounds, `{"max":{"mem":"4gb"}}`, "did you mean 4Gi?"},
		{bounds, `{"max":{"mem":"4G"}}`, "].max.mem: Invalid value: \"4G\": must be a multiple of the slot size, 512Mi"},
		{bounds, `{"max":{"mem":"16Gi"}}`, "must be from 512Mi to 8Gi"},
		{bounds, `{"max":{"cpu":8}}`, "].max.cpu: Invalid value: 8: must be from 0.25 to 4"},
		{bounds, `{"min":{"cpu":0}}`, "].min.cpu: Invalid value: 0 CPUs is out of range"},
		{bounds, `{"min":{"cpu":2},"max":{"cpu":1}}`, "].min.cpu: Invalid value: \"2\": must not be more than max (1)"},
		{unit, `{"mem":"0"}`, "].mem: Invalid value"},
		{unit, `{"vcpus":1}`, "].vcpus: Forbidden: unknown key; the keys are mem, vCPUs"},
		{config, `{"memoryUsageFractionTarget":75}`,
			"].memoryUsageFractionTarget: Invalid value: \"75\": must be a number from 0.01 to 1"},
		{config, `{"loadAverageFractionTarget":"NaN"}`, "].loadAverageFractionTarget: Invalid value"},
		{config, `{"memoryTarget":0.5}`, "].memoryTarget: Forbidden"},
	} {
		vm := scalable(map[string]string{c[0]: c[1]})
		if errs := vm.Validate(); len(errs) != 1 || !strings.Contains(errs[0].Error(), c[0]) ||
			!strings.Contains(errs[0].Error(), c[2]) || vm.AutoscalingSettings() != nil {
			t.Errorf("%s: got %v, want one error with %q", c[1], errs, c[2])
		}
	}
}

func TestInvalidAutoscalingSpec(t *testing.T) {
	for path, spoil := range map[string]func(*v1.Autoscaling){
		"cpu.min":               func(a *v1.Autoscaling) { a.CPU.Min, a.CPU.Max = 2000, 1000 },
		"cpu.max":               func(a *v1.Autoscaling) { a.CPU.Max = 5000 },
		"cpu.step":              func(a *v1.Autoscaling) { a.CPU.Step = 1 },
		"cpu.targetPercent":     func(a *v1.Autoscaling) { a.CPU.TargetPercent = new(int32(0)) },
		"memory.min":            func(a *v1.Autoscaling) { a.Memory.Min = new(resource.MustParse("700Mi")) },
		"memory.headroom":       func(a *v1.Autoscaling) { a.Memory.Headroom = new(resource.MustParse("-512Mi")) },
		"memory.shrinkAfter":    func(a *v1.Autoscaling) { a.Memory.ShrinkAfter = &metav1.Duration{} },
		"startupBoost.duration": func(a *v1.Autoscaling) { a.StartupBoost.Duration = &metav1.Duration{Duration: time.Hour} },
		"postgres.user":         func(a *v1.Autoscaling) { a.Postgres.User = "a\x00" },
	} {
		vm := scalable(nil)
		vm.Spec.Autoscaling = &v1.Autoscaling{}
		spoil(vm.Spec.Autoscaling)
		if errs := vm.Validate(); len(errs) != 1 || errs[0].Field != "spec.autoscaling."+path {
			t.Errorf("%s: got %v", path, errs)
		}
	}
}
