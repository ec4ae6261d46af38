package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/guest-agent/internal/procfs"
)

const killTimeout = 10 * time.Second

// Probes is the name of the probes' cgroup inside the workload's.
const Probes = "probes"

// Run holds one run of the workload, or the commands that are run beside it, so that what
// it leaves behind can be killed and counted apart from the next.
type Run struct {
	// Dir is what a process is started in.
	Dir   *os.File
	group string
}

// NewRun makes the cgroup of the run with that number.
func NewRun(number int) (Run, error) {
	return newRun(fmt.Sprintf("%s/run-%d", workloadGroup, number))
}

// NewProbes makes the cgroup of the readiness probes, which lasts as long as the workload's.
func NewProbes() (Run, error) { return newRun(workloadGroup + "/" + Probes) }

func newRun(group string) (Run, error) {
	if err := create(group); err != nil {
		return Run{}, fmt.Errorf("create the cgroup %s: %w", group, err)
	}
	// Pressure is read one level up, and counting it here too slows every switch of tasks. Linux
	// before 6.1 cannot turn that off.
	_ = set(group, setting{"cgroup.pressure", "0"})
	dir, err := os.Open(mountPoint + group)
	if err != nil {
		return Run{}, err
	}
	return Run{Dir: dir, group: group}, nil
}

// SawOOMKill reports whether the kernel has killed one of its processes for lack of memory.
func (r Run) SawOOMKill() bool {
	if r.Dir == nil {
		return false
	}
	events, _ := os.ReadFile(filepath.Join(r.Dir.Name(), "memory.events"))
	return procfs.Field(events, "oom_kill") > 0
}

// Destroy kills every process in the cgroup, and removes it.
func (r Run) Destroy() error {
	if r.Dir == nil {
		return nil
	}
	defer r.Dir.Close()
	// Linux has that file from 5.14 on.
	oneByOne := set(r.group, setting{"cgroup.kill", "1"}) != nil
	for start := time.Now(); r.populated() && time.Since(start) < killTimeout; time.Sleep(2 * time.Millisecond) {
		if oneByOne {
			r.KillEach()
		}
	}
	return remove(r.Dir.Name())
}

func (r Run) populated() bool {
	events, _ := os.ReadFile(filepath.Join(r.Dir.Name(), "cgroup.events"))
	return strings.Contains(string(events), "populated 1")
}

// KillEach kills the processes that are in the cgroup now.
func (r Run) KillEach() {
	pids, _ := os.ReadFile(filepath.Join(r.Dir.Name(), "cgroup.procs"))
	for text := range strings.FieldsSeq(string(pids)) {
		if pid, _ := strconv.Atoi(text); pid > 1 {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}
