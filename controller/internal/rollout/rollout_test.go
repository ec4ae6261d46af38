package rollout

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

const period = 30 * time.Minute

var specSize = size(2000, "4Gi")

func TestObserveAndRecommendChangeNothing(t *testing.T) {
	for _, mode := range []v1.PolicyMode{v1.ModeObserve, v1.ModeRecommend} {
		w := newWorld(t, 1, mode)
		w.spec().WhenNoRoom = v1.NoRoomRestart
		w.recommend(size(1000, "1Gi"), v1.ConfidenceHigh)
		w.after(0)
		w.want(v1.PolicyWatching, 0)
		if p := w.vms[0].Status.Policy; p.Name != "p" || p.Mode != mode || p.Effect() != (v1.PolicyEffect{}) ||
			!w.again.IsZero() {
			t.Errorf("got %+v, and a timer for %s", p, w.again)
		}
	}
}

func TestSkippedVMsLeaveTheBudgetToOthers(t *testing.T) {
	w := newWorld(t, 9, v1.ModeAuto)
	w.spec().Budget.VMs = new(int32(2))
	w.vms[0].Labels[v1.LabelAutoscaling] = "false"
	w.vms[1].Spec.Autoscaling = &v1.Autoscaling{Enabled: new(false)}
	w.vms[2].Status.Phase = v1.Pending
	w.vms[3].Status.Phase = v1.Succeeded
	w.after(0)
	w.want(v1.PolicyRollingOut, 2)
	w.wantAgainIn(time.Minute)
	w.after(59 * time.Second)
	w.want(v1.PolicyRollingOut, 2)
	w.after(time.Second)
	w.want(v1.PolicyRollingOut, 4)
	w.vms[2].Status.Phase = v1.Running
	w.after(time.Minute)
	w.want(v1.PolicyRollingOut, 6)
	w.after(period)
	w.want(v1.PolicyComplete, 6)
	w.wantEvents("PolicyApplied", 6)
	if !w.again.IsZero() {
		t.Errorf("a finished roll-out looks again at %s", w.again)
	}
}

func TestCleanCanariesArePromoted(t *testing.T) {
	w := newWorld(t, 21, v1.ModeCanary)
	w.spec().Budget.VMs = new(int32(2))
	w.after(0)
	w.want(v1.PolicyInCanary, 2)
	w.after(time.Minute)
	w.want(v1.PolicyInCanary, 3)
	w.spec().Budget.VMs = new(int32(100))
	w.after(period - time.Minute)
	w.want(v1.PolicyInCanary, 3)
	w.wantAgainIn(time.Minute)
	// VMs that come this late do not prolong the trial.
	w.addVMs(20)
	w.after(time.Second)
	w.want(v1.PolicyInCanary, 3)
	w.after(59 * time.Second)
	w.want(v1.PolicyRollingOut, 41)
	w.wantEvents("CanaryPromoted", 1)

	// From here on, harm is one VM's matter.
	w.vms[40].Status.OOMKills++
	w.after(period)
	w.want(v1.PolicyComplete, 40)
}

func TestHarmToOneCanaryRevertsAll(t *testing.T) {
	for name, harm := range map[string]func(*v1.VirtualMachineStatus){
		"OOM kill":         func(s *v1.VirtualMachineStatus) { s.OOMKills++ },
		"workload restart": func(s *v1.VirtualMachineStatus) { s.WorkloadRestartCount++ },
		"VM restart":       func(s *v1.VirtualMachineStatus) { s.OOMKills, s.RestartCount, s.Phase = 0, 4, v1.Pending },
		"failure":          func(s *v1.VirtualMachineStatus) { s.Phase = v1.Failed },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 30, v1.ModeCanary)
			for i := range w.vms {
				s := &w.vms[i].Status
				s.OOMKills, s.RestartCount, s.WorkloadRestartCount = 3, 3, 3
			}
			w.after(0)
			w.after(time.Minute)
			w.want(v1.PolicyInCanary, 3)
			first := w.scaling()
			harm(&first[1].Status)
			// Harm wins over a period that has ended unseen.
			w.after(period)
			w.want(v1.PolicyReverted, 0)
			w.wantEvents("PolicyReverted", 3)

			w.spec().Paused = true
			w.after(0)
			w.spec().Paused, w.spec().Budget.VMs = false, new(int32(50))
			w.after(time.Hour)
			w.want(v1.PolicyReverted, 0)
			w.wantEvents("CanaryReverted", 1)
			w.wantEvents("CanaryPromoted", 0)

			w.spec().CanaryPercent = new(int32(5))
			w.after(0)
			w.want(v1.PolicyInCanary, 2)
			if slices.ContainsFunc(w.scaling(), func(vm *v1.VirtualMachine) bool { return slices.Contains(first, vm) }) {
				t.Error("a VM was given again what was just reverted")
			}
		})
	}
}

func TestCanariesAreStableAndALostOneIsReplaced(t *testing.T) {
	w := newWorld(t, 10, v1.ModeCanary)
	w.after(0)
	canary := w.scaling()[0].Name
	other := newWorld(t, 10, v1.ModeCanary)
	slices.Reverse(other.vms)
	other.after(0)
	if other.scaling()[0].Name != canary {
		t.Error("the canary depends on the order of the list")
	}
	w.vms = slices.DeleteFunc(w.vms, func(vm v1.VirtualMachine) bool { return vm.Name == canary })
	w.after(period)
	w.want(v1.PolicyInCanary, 1)
	w.wantAgainIn(period)
}

func TestNoCanaryNoPromotion(t *testing.T) {
	w := newWorld(t, 0, v1.ModeCanary)
	w.after(0)
	w.after(2 * period)
	w.addVMs(5)
	w.after(0)
	w.want(v1.PolicyInCanary, 1)
}

func TestNewSettingsGoBackToTheProvenOnes(t *testing.T) {
	w := newWorld(t, 4, v1.ModeCanary)
	w.spec().Autoscaling.Memory.Max = new(resource.MustParse("6Gi"))
	w.after(0)
	w.after(period)
	w.after(period)
	w.want(v1.PolicyComplete, 4)
	with := func(most units.Bytes) []*v1.VirtualMachine {
		return slices.DeleteFunc(w.scaling(), func(vm *v1.VirtualMachine) bool {
			return vm.AutoscalingSettings().Memory.Max != most
		})
	}
	for _, most := range []string{"3Gi", "2Gi"} {
		w.spec().Autoscaling.Memory.Max = new(resource.MustParse(most))
		w.after(time.Minute)
	}
	if len(with(2*units.GiB)) != 1 || len(with(6*units.GiB)) != 3 {
		t.Fatal("want one canary, and the rest as they were")
	}
	with(2 * units.GiB)[0].Status.OOMKills++
	w.after(time.Minute)
	w.want(v1.PolicyReverted, 4)
	if len(with(6*units.GiB)) != 4 {
		t.Error("the canary did not go back to 6Gi")
	}
}

func TestAPauseStopsAllButReverts(t *testing.T) {
	w := newWorld(t, 4, v1.ModeAuto)
	w.spec().Budget.VMs = new(int32(2))
	w.after(0)
	w.spec().Paused = true
	w.after(5 * time.Minute)
	w.want(v1.PolicyPaused, 2)
	w.scaling()[0].Status.OOMKills++
	w.after(0)
	w.want(v1.PolicyPaused, 1)
	w.spec().Paused = false
	w.after(0)
	w.after(2 * holdOff)
	w.want(v1.PolicyComplete, 3)

	// Harm after the period is not put down to the change.
	w.scaling()[0].Status.OOMKills++
	w.after(0)
	w.want(v1.PolicyComplete, 3)
}

func TestOneShotResizesOnce(t *testing.T) {
	w := newWorld(t, 1, v1.ModeOneShot)
	w.recommend(size(500, "2Gi"), v1.ConfidenceLow)
	w.after(0)
	w.wantFirstVM(specSize, "waits for a recommendation")
	w.recommend(size(500, "2Gi"), v1.ConfidenceMedium)
	w.after(0)
	w.recommend(size(250, "1Gi"), v1.ConfidenceHigh)
	w.after(period)
	w.want(v1.PolicyComplete, 0)
	w.wantFirstVM(size(500, "2Gi"), "has given")

	w.vms[0].Spec.Guest.CPUs.Use = 3000
	w.after(0)
	w.vms[0].Spec.Guest.CPUs.Use = 2000
	w.after(time.Hour)
	w.wantFirstVM(specSize, "the size in its spec")
}

func TestARevertedSizeIsNotAppliedAgain(t *testing.T) {
	w := newWorld(t, 1, v1.ModeOneShot)
	w.recommend(size(500, "2Gi"), v1.ConfidenceHigh)
	w.after(0)
	w.vms[0].Status.RestartCount++
	w.after(time.Minute)
	w.wantFirstVM(specSize, "because the VM was restarted")

	w.spec().MinConfidence = v1.ConfidenceHigh
	w.after(time.Hour)
	w.wantFirstVM(specSize, "waits until")
	w.recommend(size(500, "1Gi"), v1.ConfidenceHigh)
	w.after(0)
	w.wantFirstVM(specSize, "waits until")
	w.wantAgainIn(holdOff - time.Hour)
	w.after(holdOff - time.Hour)
	w.wantFirstVM(size(500, "1Gi"), "has given")
}

func TestABootSizeStaysUntilARevert(t *testing.T) {
	w := newWorld(t, 1, v1.ModeAuto)
	w.spec().WhenNoRoom = v1.NoRoomRestart
	w.after(0)
	w.vms[0].Status.Policy.Size, w.vms[0].Status.Policy.SpecSize = new(size(4000, "8Gi")), &specSize
	w.spec().Autoscaling.CPU.Min = 500
	w.after(time.Minute)
	w.wantFirstVM(size(4000, "8Gi"), "autoscaling on")
	w.vms[0].Status.OOMKills++
	w.after(0)
	w.wantFirstVM(specSize, "reverted")
}

func TestAVMsOwnSettingsWin(t *testing.T) {
	w := newWorld(t, 1, v1.ModeAuto)
	w.spec().WhenNoRoom = v1.NoRoomMigrate
	w.after(0)
	vm := &w.vms[0]
	vm.Spec.Autoscaling = &v1.Autoscaling{}
	vm.Status.OOMKills++
	w.after(0)
	w.wantFirstVM(specSize, "own settings")
	if vm.Status.Policy.Autoscaling != nil || vm.WhenNoRoom() != v1.NoRoomMigrate {
		t.Errorf("got %+v", vm.Status.Policy)
	}
	vm.Spec.Autoscaling = nil
	w.after(0)
	w.want(v1.PolicyRollingOut, 1)
	w.spec().Mode = v1.ModeRecommend
	w.after(0)
	if vm.Status.Policy.Effect() != (v1.PolicyEffect{}) {
		t.Errorf("got %+v", vm.Status.Policy)
	}
}

func TestTheOldestPolicyWinsAndVMsAreReleased(t *testing.T) {
	w := newWorld(t, 2, v1.ModeAuto)
	w.after(time.Second)
	w.addPolicy("a-newer", v1.ModeObserve)
	w.after(0)
	w.want(v1.PolicyRollingOut, 2)
	w.vms[0].Labels["tier"] = "web"
	w.policies = w.policies[1:]
	w.after(0)
	w.want(v1.PolicyWatching, 0)
	if w.vms[0].Status.Policy != nil || w.vms[1].Status.Policy.Name != "a-newer" {
		t.Errorf("got %+v and %+v", w.vms[0].Status.Policy, w.vms[1].Status.Policy)
	}
	w.policies = nil
	w.after(0)
	w.wantEvents("PolicyReleased", 2)
}

func TestAnInvalidPolicyKeepsItsVMsAsTheyAre(t *testing.T) {
	w := newWorld(t, 1, v1.ModeAuto)
	w.after(0)
	w.addVMs(1)
	w.spec().Selector = nil
	w.after(0)
	w.want(v1.PolicyPaused, 1)
}

// BenchmarkIdle is the cost of a pass over a fleet that needs nothing.
func BenchmarkIdle(b *testing.B) {
	for _, vms := range []int{1000, 10000} {
		b.Run(fmt.Sprint(vms), func(b *testing.B) {
			w := newWorld(b, vms, v1.ModeAuto)
			w.spec().Budget.VMs = new(int32(vms))
			w.after(0)
			w.after(period)
			for b.Loop() {
				decide(w.namespace, w.now)
			}
		})
	}
}

func TestAVMWhoseOOMKillsAreNotCountedIsNoCanary(t *testing.T) {
	w := newWorld(t, 1, v1.ModeCanary)
	w.vms[0].Status.Unmeasured = true
	w.after(0)
	w.after(2 * period)
	w.wantFirstVM(specSize, "OOM kills are counted")
	// Those from before its trial do not count against it.
	w.vms[0].Status.Unmeasured, w.vms[0].Status.OOMKills = false, 2
	w.after(0)
	w.after(time.Minute)
	w.want(v1.PolicyInCanary, 1)
}

func TestASizeThatTheSpecHasOverruledNeverReturns(t *testing.T) {
	w := newWorld(t, 1, v1.ModeOneShot)
	w.recommend(size(1000, "1Gi"), v1.ConfidenceHigh)
	w.after(0)
	w.spec().Mode = v1.ModeRecommend
	w.vms[0].Spec.Guest.MemorySlots.Use--
	w.after(period)
	w.vms[0].Spec.Guest.MemorySlots.Use++
	w.after(0)
	w.wantFirstVM(specSize, "recommends")
}
