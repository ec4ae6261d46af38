package backend

import (
	"encoding/json"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/api/resource"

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
		apply := func(a AutoscalingChange) {
			t.Helper()
			if err := a.Apply(vm); err != nil || labelled != (vm.Spec.Autoscaling == nil) {
				t.Fatalf("labelled %v: %v, with the spec %+v", labelled, err, vm.Spec.Autoscaling)
			}
		}
		apply(AutoscalingChange{Max: Bound{CPU: 2500}})
		apply(AutoscalingChange{Min: Bound{Memory: new(resource.MustParse("2Gi"))}})
		if s := vm.AutoscalingSettings(); s == nil || s.CPU.Max != 2500 || s.Memory.Min != 2*units.GiB ||
			s.Memory.Max != 8*units.GiB {
			t.Errorf("labelled %v: the settings are %+v", labelled, s)
		}

		vm.Status.Autoscaling = &v1.AutoscalingStatus{}
		vm.Status.Resources = &v1.Resources{
			CPU:    v1.CPUStages{Requested: 1500},
			Memory: v1.MemoryStages{Requested: resource.MustParse("1Gi"), Plugged: resource.MustParse("2200Mi")},
		}
		apply(AutoscalingChange{Off: true})
		if g := vm.Spec.Guest; vm.AutoscalingSettings() != nil || g.CPUs.Use != 1500 || g.MemorySlots.Use != 3 {
			t.Errorf("labelled %v: turned off, the VM does not keep its size: %+v", labelled, g)
		}
	}
}

func TestARecommendedPatchIsAValidUpdate(t *testing.T) {
	size := func(n int) v1.Size {
		return v1.Size{CPUs: v1.CPU(250 * n), Memory: v1.Quantity(units.Bytes(n) * units.GiB)}
	}
	r := &v1.RecommendedSizes{Min: size(2), Start: size(3), Max: size(5)}
	for name, edit := range map[string]func(*v1.VirtualMachine){
		"fixed": func(*v1.VirtualMachine) {},
		"spec":  func(vm *v1.VirtualMachine) { vm.Spec.Autoscaling = &v1.Autoscaling{} },
		"label": func(vm *v1.VirtualMachine) { vm.Labels = map[string]string{v1.LabelAutoscaling: "true"} },
	} {
		vm, after := &v1.VirtualMachine{}, &v1.VirtualMachine{}
		g := &vm.Spec.Guest
		vm.Name, g.RootDisk.Image, g.CPUs.Min, g.CPUs.Max = "db", "db", 250, 4000
		g.MemorySlots, g.MemorySlotSize = v1.MemorySlots{Min: 1, Max: 8}, v1.Quantity(units.GiB)
		edit(vm)
		vm.Default()
		patch, err := RecommendedPatch(vm, r)
		if err != nil {
			t.Fatal(err)
		}
		before, _ := json.Marshal(vm)
		text, _ := json.Marshal(patch)
		if merged, err := jsonpatch.MergePatch(before, text); err != nil || json.Unmarshal(merged, after) != nil {
			t.Fatalf("%s: %s: %v", name, text, err)
		}
		s := after.AutoscalingSettings()
		bounded := s != nil && s.CPU.Min == 500 && s.CPU.Max == 1250 && s.Memory.Min == 2*units.GiB &&
			s.Memory.Max == 5*units.GiB
		if errs := after.ValidateUpdate(vm); len(errs) > 0 || !after.OwnSize().Equal(r.Start) ||
			bounded != (name != "fixed") {
			t.Errorf("%s: %s: %v", name, text, errs)
		}
	}
}
