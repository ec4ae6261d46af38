package process

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

// HasNamespaces reports whether the kernel has the PID namespaces that StartInit needs. A custom kernel may not.
func HasNamespaces() bool { return unix.Access("/proc/self/ns/pid", unix.F_OK) == nil }

// Path returns the path of a file in the process's /proc directory.
func (p *Process) Path(file string) string { return fmt.Sprintf("/proc/%d/%s", p.pid, file) }

func (p *Process) read(file string) string {
	text, _ := os.ReadFile(p.Path(file))
	return string(text)
}

// Name returns the name of the program that the process is running now.
func (p *Process) Name() string { return strings.TrimSpace(p.read("comm")) }

// open returns a pidfd, unless the process has exited.
func (p *Process) open() (*os.File, error) {
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	if p.reaper.running[p.pid] != p {
		return nil, os.ErrProcessDone
	}
	fd, err := unix.PidfdOpen(p.pid, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "pidfd"), nil
}

// initExit interprets the wait status of a namespace's PID 1. Only reboot(2) makes that die of SIGINT or SIGHUP.
func initExit(status syscall.WaitStatus, killedFor syscall.Signal) guestapi.Exit {
	switch sig := status.Signal(); {
	case sig == syscall.SIGINT || sig == syscall.SIGHUP:
		return guestapi.Exit{Halted: true}
	case sig == syscall.SIGKILL && killedFor != 0:
		return guestapi.Exit{Code: 128 + int(killedFor)}
	default:
		return guestapi.Exit{Code: exitCode(status)}
	}
}

// signalInit signals a namespace's PID 1, and from then on makes it die of fatal signals like any other process. The
// kernel drops signals that PID 1 has no handler for, even one that it raises to terminate itself, as Node.js does.
// Only a tracer sees them, so this traces it.
func (p *Process) signalInit(sig syscall.Signal) {
	// ptrace is tied to a thread. The thread is never unlocked, so it exits with the goroutine.
	runtime.LockOSThread()
	err := unix.PtraceSeize(p.pid)
	p.kill(p.pid, sig)
	if err != nil {
		return
	}
	for {
		select {
		case <-p.done:
			return
		case status := <-p.stops:
			p.resume(status)
		}
	}
}

// resume continues a traced process after a stop. An error would mean that it has been killed.
func (p *Process) resume(status syscall.WaitStatus) {
	switch sig, event := status.StopSignal(), status>>16; {
	case event == unix.PTRACE_EVENT_STOP && sig == syscall.SIGTRAP:
		_ = unix.PtraceCont(p.pid, 0)
	case event == unix.PTRACE_EVENT_STOP:
		_, _, _ = unix.Syscall(unix.SYS_PTRACE, unix.PTRACE_LISTEN, uintptr(p.pid), 0)
	case fatal(p.read("status"), sig):
		p.killedFor.Store(int32(sig))
		p.kill(p.pid, syscall.SIGKILL)
	default:
		_ = unix.PtraceCont(p.pid, int(sig))
	}
}

// harmless are the signals that do not terminate a process by default.
var harmless = []syscall.Signal{
	syscall.SIGCHLD, syscall.SIGCONT, syscall.SIGURG, syscall.SIGWINCH,
	syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU,
}

// fatal reports whether a signal would terminate an ordinary process, given its /proc/PID/status.
func fatal(status string, sig syscall.Signal) bool {
	masks := 0
	for line := range strings.Lines(status) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":\t")
		mask, err := strconv.ParseUint(value, 16, 64)
		if (name == "SigIgn" || name == "SigCgt") && err == nil && mask&(1<<(sig-1)) == 0 {
			masks++
		}
	}
	return masks == 2 && !slices.Contains(harmless, sig)
}
