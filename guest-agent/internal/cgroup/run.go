package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2"
)

const killTimeout = 10 * time.Second

// Run holds one run of the workload and the commands that are run beside it, so that what
// it leaves behind can be killed and counted apart from the next.
type Run struct {
	// Dir is what a process is started in.
	Dir     *os.File
	manager *cgroup2.Manager
}

// NewRun makes the cgroup of the run with that number.
func NewRun(number int) (Run, error) {
	group := fmt.Sprintf("%s/run-%d", workloadGroup, number)
	manager, err := cgroup2.NewManager(mountPoint, group, &cgroup2.Resources{Memory: &cgroup2.Memory{}})
	if err != nil {
		return Run{}, fmt.Errorf("create the cgroup %s: %w", group, err)
	}
	dir, err := os.Open(mountPoint + group)
	if err != nil {
		return Run{}, err
	}
	return Run{Dir: dir, manager: manager}, nil
}

// SawOOMKill reports whether the kernel has killed one of its processes for lack of memory.
func (r Run) SawOOMKill() bool {
	if r.manager == nil {
		return false
	}
	stats, err := r.manager.StatFiltered(cgroup2.StatMemoryEvents)
	return err == nil && stats.GetMemoryEvents().GetOomKill() > 0
}

// Destroy kills every process in the cgroup, and removes it.
func (r Run) Destroy() error {
	if r.manager == nil {
		return nil
	}
	defer r.Dir.Close()
	if err := r.manager.Kill(); err != nil {
		return err
	}
	for start := time.Now(); r.populated() && time.Since(start) < killTimeout; {
		time.Sleep(2 * time.Millisecond)
	}
	return r.manager.Delete()
}

func (r Run) populated() bool {
	events, _ := os.ReadFile(filepath.Join(r.Dir.Name(), "cgroup.events"))
	return strings.Contains(string(events), "populated 1")
}
