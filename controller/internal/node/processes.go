package node

import (
	"bytes"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
)

// processesOf finds a pod's processes by their cgroups, which works with every container
// runtime and needs access to none. The lowest PID, as a rule the sandbox's own, is first.
func processesOf(proc fs.FS, pod types.UID) ([]int, error) {
	entries, err := fs.ReadDir(proc, ".")
	if err != nil {
		return nil, fmt.Errorf("list processes: %w", err)
	}
	cgroupfs := []byte("pod" + pod)
	// In a systemd slice's name, a dash means nesting.
	systemd := bytes.ReplaceAll(cgroupfs, []byte("-"), []byte("_"))
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// An error means that the process has ended.
		cgroups, err := fs.ReadFile(proc, entry.Name()+"/cgroup")
		if err == nil && (bytes.Contains(cgroups, cgroupfs) || bytes.Contains(cgroups, systemd)) {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids, nil
}
