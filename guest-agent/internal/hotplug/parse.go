package hotplug

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/bellows-vm/bellows/proto/units"
)

// cpuSet says of each vCPU, by number, whether it is in the set.
type cpuSet []bool

// parseCPUList reads the kernel's notation, such as 0-2,5.
func parseCPUList(list string) (cpuSet, error) {
	var set cpuSet
	for span := range strings.SplitSeq(strings.TrimSpace(list), ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.Atoi(from)
		last, err2 := strconv.Atoi(to)
		if err := errors.Join(err1, err2); err != nil {
			return nil, fmt.Errorf("the list of CPUs %q: %w", list, err)
		}
		for len(set) <= last {
			set = append(set, len(set) >= first)
		}
	}
	return set, nil
}

func (s cpuSet) count() (n int) {
	for _, in := range s {
		if in {
			n++
		}
	}
	return n
}

// headroom is what a guest keeps available after a shrink, so that the next allocation
// does not meet the OOM killer.
const headroom = 48 * units.MiB

// spare is the memory that is free or can be reclaimed, less the headroom.
func spare(meminfo string, hotplugged units.Bytes) (units.Bytes, error) {
	_, rest, _ := strings.Cut(meminfo, "MemAvailable:")
	var kib units.Bytes
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("/proc/meminfo has no MemAvailable: %w", err)
	}
	// Each 4 KiB page has a 64-byte descriptor, which is freed when the page is unplugged.
	descriptors := hotplugged / 64
	return max(kib*units.KiB+descriptors-headroom, 0), nil
}
