// Package process starts programs and, as PID 1 must, reaps every process that ends.
package process

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/bellows-vm/bellows/guest-agent/internal/slack"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// Reaper is the only caller of wait in the agent, so os/exec must not be used beside it.
type Reaper struct {
	mu      sync.Mutex
	running map[int]*Process
}

// NewReaper starts reaping.
func NewReaper() *Reaper {
	r := &Reaper{running: map[int]*Process{}}
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	go func() {
		for range children {
			for r.reapOne() {
			}
		}
	}()
	return r
}

func (r *Reaper) reapOne() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if pid <= 0 {
		return errors.Is(err, syscall.EINTR)
	}
	if p, ours := r.running[pid]; ours {
		delete(r.running, pid)
		p.exit.Code = status.ExitStatus()
		if status.Signaled() {
			p.exit.Code = 128 + int(status.Signal())
		}
		close(p.done)
	}
	return true
}

// Process is a program that Start started, in a session of its own.
type Process struct {
	reaper *Reaper
	pid    int
	exit   guestapi.Exit
	done   chan struct{}
}

// Stdio is a process's standard input, output and error.
type Stdio struct {
	Files [3]*os.File
	// Terminal makes the input the controlling terminal.
	Terminal bool
}

// Start runs a program in a cgroup. A program that cannot be run gives a *guestapi.Error.
func (r *Reaper) Start(spec Spec, stdio Stdio, cgroup *os.File) (*Process, error) {
	path, err := spec.lookPath()
	if err != nil {
		return nil, err
	}
	attr := &syscall.ProcAttr{
		Dir:   spec.Dir,
		Env:   spec.Env,
		Files: []uintptr{stdio.Files[0].Fd(), stdio.Files[1].Fd(), stdio.Files[2].Fd()},
		Sys: &syscall.SysProcAttr{
			Credential: &spec.User, Setsid: true, Setctty: stdio.Terminal,
			UseCgroupFD: true, CgroupFD: int(cgroup.Fd()),
		},
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	defer slack.Usual()()
	pid, err := syscall.ForkExec(path, spec.Argv, attr)
	if errors.Is(err, syscall.ENOENT) {
		return nil, &guestapi.Error{ExitCode: 127, Message: fmt.Sprintf("cannot run %q: its interpreter or loader is not in the image", path)}
	} else if err != nil {
		return nil, &guestapi.Error{ExitCode: 126, Message: fmt.Sprintf("cannot run %q in %s as user %d: %v", path, spec.Dir, spec.User.Uid, err)}
	}
	p := &Process{reaper: r, pid: pid, done: make(chan struct{})}
	r.running[pid] = p
	return p, nil
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns how the process ended.
func (p *Process) Wait() guestapi.Exit {
	<-p.done
	return p.exit
}

// Signal signals the process, unless it has ended.
func (p *Process) Signal(sig syscall.Signal) { p.kill(p.pid, sig) }

// SignalGroup signals the process's group, unless the process has ended.
func (p *Process) SignalGroup(sig syscall.Signal) { p.kill(-p.pid, sig) }

func (p *Process) kill(target int, sig syscall.Signal) {
	// While the lock is held the process is not reaped, so its number is not reused.
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	if p.reaper.running[p.pid] == p {
		_ = syscall.Kill(target, sig)
	}
}
