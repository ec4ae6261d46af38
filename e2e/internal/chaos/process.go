package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

// The start of a command line, without its directory.
const runnerName, qemuName = "bellows-runner -dir", "qemu-system-x86_64"

// processes returns the environment's copies of a program, the oldest first.
func (w Environment) processes(program string) []int {
	pids := slices.DeleteFunc(w.Processes(), func(pid int) bool {
		path, args, _ := strings.Cut(vmtest.ProcFile(pid, "cmdline"), "\x00")
		return !strings.HasPrefix(filepath.Base(path)+" "+args, program)
	})
	slices.SortFunc(pids, func(a, b int) int { return started(a) - started(b) })
	return pids
}

func started(pid int) (ticks int) {
	const field = 19
	if _, stat, _ := strings.Cut(vmtest.ProcFile(pid, "stat"), ") "); stat != "" {
		ticks, _ = strconv.Atoi(strings.Fields(stat)[field])
	}
	return ticks
}

func gone(pids []int) error {
	for _, pid := range pids {
		if !(vmtest.Process{PID: pid}).Gone() {
			return fmt.Errorf("process %d is there", pid)
		}
	}
	return nil
}

// resourceCounts is what a process can leak.
type resourceCounts struct{ files, goroutines int }

// checkLeaks fails if a process has much more than its program had at the start.
func (r *run) checkLeaks(program string, hasFailpoints bool) error {
	const slack = 12
	var now resourceCounts
	for _, pid := range r.processes(program) {
		files, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		now.files = max(now.files, len(files))
		if hasFailpoints {
			now.goroutines = r.goroutines(pid)
		}
	}
	first, known := r.baseline[program]
	if !known {
		r.baseline[program] = now
	} else if now.files > first.files+slack || now.goroutines > first.goroutines+slack {
		return fmt.Errorf("%s has %+v, and had %+v at first", program, now, first)
	}
	return nil
}

func (r *run) goroutines(pid int) (count int) {
	link := filepath.Join(r.Failpoints, "goroutines")
	_ = os.Remove(link)
	r.await("a count of goroutines", func() error {
		target, err := os.Readlink(link)
		count, _ = strconv.Atoi(target)
		if err != nil && syscall.Kill(pid, syscall.SIGUSR1) == nil {
			return err
		}
		return nil
	})
	return count
}
