package process

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

// stopTimeout bounds the wait for a process to stop. One that takes longer is not waiting for a signal.
const stopTimeout = time.Second

// Path returns that of a file in the process's directory in /proc.
func (p *Process) Path(file string) string { return fmt.Sprintf("/proc/%d/%s", p.pid, file) }

func (p *Process) read(file string) string {
	text, _ := os.ReadFile(p.Path(file))
	return string(text)
}

// Name returns that of the program which the process is running now.
func (p *Process) Name() string { return strings.TrimSpace(p.read("comm")) }

// open returns a descriptor of the process, unless it has ended.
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

// initExit says how a process 1 has ended. Only reboot(2) makes one die of SIGINT or SIGHUP.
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

// wouldDieOf reports whether only being process 1 saves the process from that signal.
func (p *Process) wouldDieOf(sig syscall.Signal) bool {
	if !fatal(p.read("status"), sig) {
		return false
	}
	// A process that waits in sigtimedwait, as tini does, shows the signal as blocked only outside that call.
	p.kill(p.pid, syscall.SIGSTOP)
	defer p.kill(p.pid, syscall.SIGCONT)
	status := p.read("status")
	for start := time.Now(); !strings.Contains(status, "(stopped)") && time.Since(start) < stopTimeout; status = p.read("status") {
		time.Sleep(time.Millisecond)
	}
	return fatal(status, sig)
}

// needNoHelp are the signals that end no process by default, and the one that ends any.
var needNoHelp = []syscall.Signal{
	syscall.SIGCHLD, syscall.SIGCONT, syscall.SIGURG, syscall.SIGWINCH,
	syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGKILL,
}

// fatal reads /proc/PID/status, and reports whether a signal is neither blocked, ignored nor caught, and by default ends a process.
func fatal(status string, sig syscall.Signal) bool {
	masks := 0
	for line := range strings.Lines(status) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":\t")
		mask, err := strconv.ParseUint(value, 16, 64)
		if (name == "SigBlk" || name == "SigIgn" || name == "SigCgt") && err == nil && mask&(1<<(sig-1)) == 0 {
			masks++
		}
	}
	return masks == 3 && !slices.Contains(needNoHelp, sig)
}
