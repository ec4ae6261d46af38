package backend_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestAutoscalingKeepsTheFormThatAVMUses(t *testing.T) {
	for _, labelled := range []bool{false, true} {
		vm := &v1.VirtualMachine{}
		vm.Spec.Guest.CPUs.Max, vm.Spec.Guest.MemorySlots.Max = 4000, 8
		vm.Default()
		if labelled {
			vm.Labels = map[string]string{v1.LabelAutoscaling: "false"}
		}
		apply := func(a backend.AutoscalingChange) {
			t.Helper()
			if err := a.Apply(vm); err != nil || labelled != (vm.Spec.Autoscaling == nil) {
				t.Fatalf("labelled %v: %v, with the spec %+v", labelled, err, vm.Spec.Autoscaling)
			}
		}
		apply(backend.AutoscalingChange{Max: backend.Bound{CPU: 2500}})
		apply(backend.AutoscalingChange{Min: backend.Bound{Memory: new(resource.MustParse("2Gi"))}})
		if s := vm.AutoscalingSettings(); s == nil || s.CPU.Max != 2500 || s.Memory.Min != 2*units.GiB ||
			s.Memory.Max != 8*units.GiB {
			t.Errorf("labelled %v: the settings are %+v", labelled, s)
		}

		vm.Status.Autoscaling = &v1.AutoscalingStatus{}
		vm.Status.Resources = &v1.Resources{
			CPU:    v1.CPUStages{Requested: 1500},
			Memory: v1.MemoryStages{Requested: resource.MustParse("1Gi"), Plugged: resource.MustParse("2200Mi")},
		}
		apply(backend.AutoscalingChange{Off: true})
		if g := vm.Spec.Guest; vm.AutoscalingSettings() != nil || g.CPUs.Use != 1500 || g.MemorySlots.Use != 3 {
			t.Errorf("labelled %v: turned off, the VM does not keep its size: %+v", labelled, g)
		}
	}
}
