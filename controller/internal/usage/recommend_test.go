package usage

import (
	"fmt"
	"testing"
	"time"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/history"
	"github.com/bellows-vm/bellows/proto/units"
)

var epoch = time.Unix(2e9, 0)

func selectedVM(mode v1.PolicyMode) *v1.VirtualMachine {
	vm := &v1.VirtualMachine{Status: v1.VirtualMachineStatus{Policy: &v1.AppliedPolicy{Mode: mode}}}
	g := &vm.Spec.Guest
	g.CPUs.Min, g.CPUs.Max, g.MemorySlots, g.MemorySlotSize = 250, 4000, v1.MemorySlots{Min: 1, Max: 16},
		v1.Quantity(256*units.MiB)
	return vm
}

func steady(d time.Duration) history.Use { return history.Sample(epoch, d, 500, 500*units.MiB) }

func TestSizes(t *testing.T) {
	for want, use := range map[string]history.Use{
		"0.75:0.75:1.5 768Mi:768Mi:1536Mi Low": steady(time.Minute),
		"0.75:0.75:1 768Mi:768Mi:1Gi High":     steady(highAfter),
		"0.75:0.75:1.5 768Mi:1280Mi:2Gi Low":   steady(time.Minute).Plus(history.Kill(epoch, units.GiB)),
		"0.75:4:4 768Mi:4Gi:4Gi Medium": steady(6 * time.Hour).
			Plus(history.Sample(epoch, 2*time.Hour, 9000, 9*units.GiB)),
		"0.25:0.25:0.25 256Mi:256Mi:256Mi Low": history.Sample(epoch, time.Minute, 0, 0),
	} {
		r := sizes(use, &selectedVM(v1.ModeAuto).Spec.Guest)
		got := fmt.Sprintf("%s:%s:%s %s:%s:%s %s", r.Min.CPUs, r.Start.CPUs, r.Max.CPUs, r.Min.Bytes(), r.Start.Bytes(),
			r.Max.Bytes(), r.Confidence)
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestARecommendationsLife(t *testing.T) {
	vm, now := selectedVM(v1.ModeObserve), epoch
	var stored *v1.ScalingRecommendation
	expect := func(what string, write bool, watched time.Duration, boots ...boot) outcome {
		t.Helper()
		o := decide(now, time.Hour, vm, stored, boots)
		if o.write != nil {
			stored = o.write
		}
		if (o.write != nil) != write || stored != nil && total(stored.History).Watched.Duration() != watched {
			t.Fatalf("%s: %+v, and stored is %+v", what, o, stored)
		}
		return o
	}
	expect("no history", false, 0)
	expect("the first history", true, time.Minute, boot{"a", steady(time.Minute), false})
	if stored.Recommended != nil {
		t.Error("mode Observe recommends")
	}
	vm = selectedVM(v1.ModeRecommend)
	expect("another mode, after a restart", true, time.Minute)
	expect("more of the same", false, time.Minute, boot{"a", steady(time.Hour), false})
	a, b := boot{"a", steady(2 * time.Hour), true}, boot{"b", steady(time.Hour), false}
	expect("the boot's end", true, 2*time.Hour, a)
	expect("the same again", false, 2*time.Hour, a)
	expect("the next boot", true, 3*time.Hour, a, b)
	expect("both again", false, 3*time.Hour, a, b)
	expect("more confidence", true, 7*time.Hour, boot{"b", steady(5 * time.Hour), false})
	vm = nil
	if o := expect("the VM is gone", true, 7*time.Hour); o.again != time.Hour || stored.Recommended != nil {
		t.Errorf("%+v", o)
	}
	vm = selectedVM(v1.ModeRecommend)
	expect("it is back", true, 7*time.Hour)
	if stored.UnusedSince != nil || stored.Recommended.Confidence != v1.ConfidenceMedium {
		t.Errorf("%+v", stored)
	}
	vm.Status.Policy = nil
	expect("no policy", true, 7*time.Hour)
	now = now.Add(time.Hour)
	if !expect("the grace is over", false, 7*time.Hour).remove {
		t.Error("it is kept")
	}
	stored.History.FormatVersion++
	if expect("a later format", false, 7*time.Hour, a).remove {
		t.Error("it is removed")
	}
}
