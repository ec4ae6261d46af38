package hotplug

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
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
