package format

import (
	"fmt"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// percent rounds up, as df does.
func percent(used, of int64) units.Percent { return units.Percent((100*used + of - 1) / max(of, 1)) }

func diskPercents(d v1.DiskStatus) (space, inodes units.Percent) {
	return max(percent(d.Used.Value(), d.Capacity.Value()), 0), max(percent(d.UsedInodes, d.Inodes), 0)
}

// DiskUse describes a file system. It mentions the inodes if they are running out first.
func DiskUse(d v1.DiskStatus) string {
	space, inodes := diskPercents(d)
	text := fmt.Sprintf("%s of %s (%s)",
		Roughly(units.Bytes(d.Used.Value())), Roughly(units.Bytes(d.Capacity.Value())), space)
	if inodes > max(space, 50) {
		text += fmt.Sprintf(", %s of the inodes", inodes)
	}
	return text
}

// FullestDisk returns the share of space or inodes that is used on a VM's fullest file system, or "-".
func FullestDisk(vm *v1.VirtualMachine) string {
	if len(vm.Status.Disks) == 0 {
		return "-"
	}
	var most units.Percent
	for _, d := range vm.Status.Disks {
		space, inodes := diskPercents(d)
		most = max(most, space, inodes)
	}
	return most.String()
}
