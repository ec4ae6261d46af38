package vm

import (
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func TestOnlyBoundedNumbersOfKnownDisksAreTakenFromTheGuest(t *testing.T) {
	disks := []runnerapi.Disk{
		{Name: "data", MountPath: "/data"}, {Name: "shared", MountPath: "/shared", ReadOnly: true},
		{Name: "secret", Kind: runnerapi.Files}, {Name: "unreported"},
	}
	got := diskUse(disks, []guestapi.DiskUse{
		{Mount: "\x1b[2J", Used: 1}, {Mount: "secret", Used: 1}, {Mount: "shared", Used: 7},
		{Mount: "data", Used: -1, Available: math.MaxInt64, UsedInodes: 50, FreeInodes: -1}, {Mount: "data", Used: 1},
		{Used: units.GiB},
	}, nil)
	want := []runnerapi.DiskUse{
		{Name: runnerapi.RootDisk, MountPath: "/", Used: units.GiB, Capacity: units.GiB, Full: runnerapi.NoSpace},
		{Name: "data", MountPath: "/data", Capacity: 1 << 50, UsedInodes: 50, Inodes: 50, Full: runnerapi.NoInodes},
		{Name: "shared", MountPath: "/shared", Used: 7, Capacity: 7},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestADiskIsFullAndReportedOverTime(t *testing.T) {
	const capacity = 10 * units.GiB
	var measured, reported []runnerapi.DiskUse
	for _, step := range []struct {
		free   units.Bytes
		age    time.Duration
		full   runnerapi.Shortage
		report bool
	}{
		{free: 9 * units.GiB, report: true},
		{free: 9*units.GiB - units.MiB, age: time.Hour},
		{free: 9*units.GiB - 100*units.MiB, age: time.Second},
		{free: 9*units.GiB - 100*units.MiB, age: time.Minute, report: true},
		{free: 40 * units.MiB, report: true},
		{free: 15 * units.MiB, full: runnerapi.NoSpace, report: true},
		{free: 40 * units.MiB, full: runnerapi.NoSpace},
		{free: 70 * units.MiB, report: true},
	} {
		measured = diskUse(nil, []guestapi.DiskUse{{Used: capacity - step.free, Available: step.free}}, measured)
		report := worthReporting(reported, measured, step.age)
		if report != step.report || measured[0].Full != step.full {
			t.Errorf("%+v: full is %q, report is %v", step, measured[0].Full, report)
		}
		if report {
			reported = measured
		}
	}
}
