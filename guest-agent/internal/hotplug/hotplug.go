// Package hotplug is the guest's side of a resize: it turns vCPUs on and off, and says how
// much memory is online and how much could go. The kernel onlines memory by itself.
package hotplug

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	cpuDir       = "/sys/devices/system/cpu"
	pollInterval = 4 * time.Millisecond
)

// Resources are the guest's vCPUs and memory.
type Resources struct {
	bootMemory units.Bytes
	changing   sync.Mutex
}

// New must be called before any memory is plugged: the runner plugs none until the agent answers.
func New() *Resources { return &Resources{bootMemory: totalMemory()} }

// Match turns vCPUs on or off to match want, and waits for its memory. It returns what is
// online when that is reached, or when the time is up.
func (r *Resources) Match(want guestapi.Size, wait time.Duration) (guestapi.Size, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	var got guestapi.Size
	var err error
	for start := time.Now(); ; time.Sleep(pollInterval) {
		// Looking takes CPU from the kernel's work on memory, so only what is left is looked at.
		if got.VCPUs != want.VCPUs {
			got.VCPUs, err = setOnlineCPUs(want.VCPUs)
		}
		if got.HotplugMemory = totalMemory() - r.bootMemory; got == want || time.Since(start) >= wait {
			return got, err
		}
	}
}

// setOnlineCPUs makes vCPUs 0 to want-1 the online ones, as far as they exist, and returns
// how many are online.
func setOnlineCPUs(want int) (int, error) {
	online, err := onlineCPUs()
	if err != nil {
		return 0, err
	}
	var failed error
	for cpu := max(want, len(online)) - 1; cpu >= want; cpu-- {
		if online[cpu] {
			failed = errors.Join(failed, setOnline(cpu, "0"))
		}
	}
	for cpu := range want {
		if cpu >= len(online) || !online[cpu] {
			failed = errors.Join(failed, setOnline(cpu, "1"))
		}
	}
	online, err = onlineCPUs()
	return online.count(), errors.Join(failed, err)
}

func setOnline(cpu int, value string) error {
	f, err := os.OpenFile(fmt.Sprintf("%s/cpu%d/online", cpuDir, cpu), os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the guest's kernel has not found vCPU %d", cpu)
	} else if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}

func onlineCPUs() (cpuSet, error) {
	list, err := os.ReadFile(cpuDir + "/online")
	if err != nil {
		return nil, err
	}
	return parseCPUList(string(list))
}

// totalMemory is MemTotal, which moves by exactly what is plugged or unplugged.
func totalMemory() units.Bytes {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // It fails only on a bad pointer.
	return units.Bytes(info.Totalram) * units.Bytes(info.Unit)
}

// Needed returns how much hot-plugged memory must stay, so as not to starve the workload.
func (r *Resources) Needed() (units.Bytes, error) {
	meminfo, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, err
	}
	hotplugged := totalMemory() - r.bootMemory
	unneeded, err := spare(string(meminfo), hotplugged)
	return max(hotplugged-unneeded, 0), err
}
