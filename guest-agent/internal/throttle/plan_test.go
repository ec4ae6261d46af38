package throttle

import (
	"testing"
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
	"github.com/bellows-vm/bellows/proto/units"
)

const mi = units.MiB

// guest is one that booted with 450Mi, in MiB. Its workload has anonymous pages, files and data of the kernel's.
type guest struct{ plugged, ceiling, anonymous, files, data, kernelAvailable, reported units.Bytes }

func (g guest) sample() sample {
	s := sample{boot: 450 * mi, block: 128 * mi, ceiling: g.ceiling * mi, others: 20 * mi, reported: g.reported * mi}
	s.Total, s.Anonymous, s.Files = s.boot+g.plugged*mi, g.anonymous*mi, g.files*mi
	s.workload = s.Anonymous + s.Files + g.data*mi
	s.Free = s.Total - s.pageRecords() - s.others - s.workload - s.reported
	s.Kernel = procfs.Zone{Total: s.boot, Available: s.Free + s.Files}
	if g.plugged > 0 {
		s.Kernel.Available = g.kernelAvailable * mi
		s.Movable = procfs.Zone{Total: g.plugged * mi, Available: s.Free + s.Files - s.Kernel.Available}
	}
	return s
}

func TestDecide(t *testing.T) {
	type outcome struct{ limited, convert, short, stall, freeze bool }
	for name, c := range map[string]struct {
		guest guest
		want  outcome
	}{
		"no autoscaling":           {guest{anonymous: 425}, outcome{}},
		"it fits":                  {guest{ceiling: 3584, anonymous: 200}, outcome{limited: true}},
		"cache fills the rest":     {guest{ceiling: 3584, anonymous: 100, files: 300}, outcome{limited: true}},
		"it has reached the limit": {guest{ceiling: 3584, anonymous: 342}, outcome{limited: true, short: true}},
		"it has gone far beyond": {guest{ceiling: 3584, anonymous: 360},
			outcome{limited: true, short: true, stall: true}},
		"it goes on all the same": {guest{ceiling: 3584, anonymous: 400},
			outcome{limited: true, short: true, stall: true, freeze: true}},
		"at the ceiling": {guest{plugged: 512, ceiling: 512, anonymous: 900, kernelAvailable: 20},
			outcome{}},
		"the kernel's data has filled":   {guest{plugged: 3584, data: 280, kernelAvailable: 94}, outcome{convert: true}},
		"pages have, and memory is left": {guest{plugged: 3584, anonymous: 900, kernelAvailable: 30}, outcome{}},
		"pages have, and none is left": {guest{plugged: 3584, anonymous: 900, kernelAvailable: 10},
			outcome{convert: true}},
		"free pages are being reported": {guest{plugged: 3584, kernelAvailable: 10, reported: 128}, outcome{}},
		"no block can be emptied":       {guest{plugged: 512, anonymous: 850, kernelAvailable: 10}, outcome{}},
		"none can, and the VM can yet grow": {guest{plugged: 512, ceiling: 640, anonymous: 850, kernelAvailable: 10},
			outcome{limited: true, short: true, stall: true, freeze: true}},
	} {
		s := c.guest.sample()
		p := decide(s).escalate(s.workload)
		if got := (outcome{p.limit != cgroup.NoLimit, p.convert, p.short, p.stall, p.freeze}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
		if s.Movable.Total > 0 && p.high > s.workload+max(s.Kernel.Available, minWindow) {
			t.Errorf("%s: the workload may take %s unseen, and the kernel has %s", name, p.high-s.workload, s.Kernel.Available)
		}
	}
}

func TestCacheMayUseWhatIsKeptForGrowth(t *testing.T) {
	without, with := decide(guest{ceiling: 3584}.sample()), decide(guest{ceiling: 3584, files: 100}.sample())
	if got := with.limit - without.limit; got != 64*mi {
		t.Errorf("cache raises the limit by %s", got)
	}
}

func TestFreePageReportingDoesNotMoveTheLimit(t *testing.T) {
	if got := steady(20*mi, 148*mi, 10*time.Millisecond); got > 21*mi {
		t.Errorf("after a moment, %s counts as in use", got)
	}
	others := 20 * mi
	for range 20 {
		others = steady(others, 148*mi, time.Second)
	}
	if others != 148*mi {
		t.Errorf("of a use that lasts, %s counts", others)
	}
}
