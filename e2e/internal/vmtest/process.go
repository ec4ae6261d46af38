package vmtest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Process is a process that the host's commands started.
type Process struct {
	PID  int
	Args []string
}

// Processes finds the host's processes, by its home in their environment or among their
// open files. QEMU has only the latter.
func (h *Host) Processes() (found []Process) {
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		p := Process{PID: pid, Args: strings.Split(ProcFile(pid, "cmdline"), "\x00")}
		if strings.Contains(ProcFile(pid, "environ"), "BELLOWS_HOME="+h.Home+"\x00") || p.hasFileIn(h.Home) {
			found = append(found, p)
		}
	}
	return found
}

// ProcFile returns the content of /proc/PID/NAME, or "" if it cannot be read.
func ProcFile(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(data)
}

func (p Process) hasFileIn(dir string) bool {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.PID))
	return slices.ContainsFunc(links, func(link string) bool {
		target, _ := os.Readlink(link)
		return strings.HasPrefix(target, dir+"/")
	})
}

// Status returns a field of the process's /proc/PID/status.
func (p Process) Status(field string) string {
	_, rest, _ := strings.Cut(ProcFile(p.PID, "status"), "\n"+field+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func (h *Host) only(what string, matches func(Process) bool) Process {
	h.T.Helper()
	found := slices.DeleteFunc(h.Processes(), func(p Process) bool { return !matches(p) })
	if len(found) != 1 {
		h.T.Fatalf("found %d processes for %s: %v", len(found), what, found)
	}
	return found[0]
}

// RunnerDir returns the directory of a VM's runner.
func (h *Host) RunnerDir(vm string, number int) string {
	return filepath.Join(h.Home, "vms", vm, "runners", strconv.Itoa(number))
}

// Supervisor returns a VM's supervisor.
func (h *Host) Supervisor(vm string) Process {
	h.T.Helper()
	return h.only("the supervisor", func(p Process) bool {
		return len(p.Args) > 2 && p.Args[1] == "supervise" && strings.Contains(p.Args[2], "/vms/"+vm+`"`)
	})
}

// Runner returns a VM's runner. The first has number 1, and each migration's target the next.
func (h *Host) Runner(vm string, number int) Process {
	h.T.Helper()
	return h.only("the runner", func(p Process) bool { return slices.Contains(p.Args, h.RunnerDir(vm, number)) })
}

// QEMU returns the QEMU of a VM's runner.
func (h *Host) QEMU(vm string, number int) Process {
	h.T.Helper()
	return h.only("QEMU", func(p Process) bool {
		return slices.Contains(p.Args, "-nodefaults") && p.hasFileIn(h.RunnerDir(vm, number))
	})
}

// CurrentQEMU returns the QEMU that currently runs a VM.
func (h *Host) CurrentQEMU(vm string) Process {
	h.T.Helper()
	return h.QEMU(vm, Must(strconv.Atoi(strings.TrimPrefix(h.VM(vm).Status.PodName, vm+"-")))(h.T))
}

// Signal signals a process.
func (h *Host) Signal(p Process, sig syscall.Signal) {
	h.T.Helper()
	h.Check(syscall.Kill(p.PID, sig))
}

// Kill kills a process and waits until it is gone.
func (h *Host) Kill(p Process) {
	h.T.Helper()
	h.Signal(p, syscall.SIGKILL)
	h.Await("the killed process to exit", p.Gone)
}

// Gone reports whether every thread of the process has exited.
func (p Process) Gone() bool {
	return p.Status("State") == "" || strings.HasPrefix(p.Status("State"), "Z") && p.Status("Threads") == "1"
}

// HoldAt arms a failpoint. Its first result waits for a program to get there, and its second
// releases that program.
func (h *Host) HoldAt(point string) (reached, release func()) {
	h.T.Helper()
	path := filepath.Join(h.Home, point)
	h.Check(os.WriteFile(path, nil, 0o600))
	reached = func() {
		h.T.Helper()
		h.Await("the failpoint "+point, func() bool {
			_, err := os.Stat(path + ".held")
			return err == nil
		})
	}
	return reached, func() { h.Check(os.Remove(path + ".held")) }
}
