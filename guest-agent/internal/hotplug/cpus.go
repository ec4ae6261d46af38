package hotplug

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
)

// cpuDir is the directory of the vCPUs in sysfs.
type cpuDir string

// setOnlineCount puts vCPUs 0 to want-1 online and the others offline, and returns how many are online.
func (d cpuDir) setOnlineCount(want int) (int, error) {
	online, err := d.online()
	if err != nil {
		return 0, err
	}
	var failed error
	for cpu := max(want, len(online)) - 1; cpu >= want; cpu-- {
		if online[cpu] {
			failed = errors.Join(failed, d.setOnline(cpu, "0"))
		}
	}
	for cpu := range want {
		if cpu >= len(online) || !online[cpu] {
			failed = errors.Join(failed, d.setOnline(cpu, "1"))
		}
	}
	online, err = d.online()
	return online.count(), errors.Join(failed, err)
}

func (d cpuDir) setOnline(cpu int, value string) error {
	f, err := os.OpenFile(fmt.Sprintf("%s/cpu%d/online", d, cpu), os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the guest's kernel has not found vCPU %d", cpu)
	} else if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}

func (d cpuDir) online() (cpuSet, error) {
	list, err := os.ReadFile(string(d) + "/online")
	if err != nil {
		return nil, err
	}
	return parseCPUList(string(list))
}

// cpuSet is indexed by vCPU number.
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
			return nil, fmt.Errorf("parse the CPU list %q: %w", list, err)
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
