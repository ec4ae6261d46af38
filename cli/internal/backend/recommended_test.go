package backend

import (
	"encoding/json"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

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
