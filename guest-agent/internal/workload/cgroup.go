package workload

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// workloadCgroup outlives restarts. Each run has a cgroup below it, so that what one
	// run leaves behind can be killed and counted apart from the next.
	workloadCgroup = cgroupRoot + "/workload"
	killTimeout    = 10 * time.Second
)

func createWorkloadCgroup() error {
	if err := os.Mkdir(workloadCgroup, 0o755); err != nil {
		return err
	}
	for _, dir := range []string{cgroupRoot, workloadCgroup} {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+memory"), 0); err != nil {
			return fmt.Errorf("turn on the memory controller: %w", err)
		}
	}
	return nil
}

// runCgroup holds one run of the workload, and the commands that are run beside it.
type runCgroup struct{ *os.File }

func newRunCgroup(run int) (runCgroup, error) {
	dir := fmt.Sprintf("%s/run-%d", workloadCgroup, run)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return runCgroup{}, err
	}
	f, err := os.Open(dir)
	return runCgroup{f}, err
}

func (c runCgroup) says(file, line string) bool {
	content, _ := os.ReadFile(filepath.Join(c.Name(), file))
	return slices.Contains(strings.Split(string(content), "\n"), line)
}

func (c runCgroup) sawOOMKill() bool { return !c.says("memory.events", "oom_kill 0") }

// destroy kills every process in the cgroup, and removes it.
func (c runCgroup) destroy() error {
	defer c.Close()
	if err := os.WriteFile(filepath.Join(c.Name(), "cgroup.kill"), []byte("1"), 0); err != nil {
		return err
	}
	for start := time.Now(); c.says("cgroup.events", "populated 1") && time.Since(start) < killTimeout; {
		time.Sleep(2 * time.Millisecond)
	}
	var dirs []string
	err := filepath.WalkDir(c.Name(), func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	})
	for _, dir := range slices.Backward(dirs) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}
