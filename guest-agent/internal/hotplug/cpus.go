package hotplug

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// cpuDir is the directory of the vCPUs in sysfs.
type cpuDir string

// setOnlineCount makes vCPUs 0 to want-1 the online ones, as far as they exist, and returns
// how many are online.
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
