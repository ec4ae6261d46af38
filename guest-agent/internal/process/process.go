// Package process starts programs and, as PID 1 must, reaps every process that ends.
package process

import (
	"errors"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

// Reaper is the only caller of wait in the agent, so os/exec must not be used beside it.
type Reaper struct {
	mu      sync.Mutex
	running map[int]*Process
}

// stopped is the low byte of a wait status that tells of a stop.
const stopped = 0x7f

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
	switch p, ours := r.running[pid]; {
	case !ours:
	case status&0xff == stopped:
		// It makes no other stop until this one is answered.
		p.stops <- status
	default:
		delete(r.running, pid)
		p.reaped <- status
	}
	return true
}

// exitCode is a shell's.
func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// Process is a program that Start started, in a session of its own.
type Process struct {
	reaper *Reaper
	pid    int
	// reaped gets its end, and stops each stop while it is traced.
	reaped, stops chan syscall.WaitStatus
	exit          guestapi.Exit
	done          chan struct{}
	// init is set for process 1 of a namespace. killedFor is the signal that it would have died of elsewhere.
	init      bool
	killedFor atomic.Int32
}

// Stdio is a process's standard input, output and error.
type Stdio struct {
	Files [3]*os.File
	// Terminal makes the input the controlling terminal.
	Terminal bool
}

// end must be called once.
func (p *Process) end(exit guestapi.Exit) {
	p.exit = exit
	close(p.done)
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns how the process ended.
func (p *Process) Wait() guestapi.Exit {
	<-p.done
	return p.exit
}

// Signal signals the process, unless it has ended.
// A process 1 that does not handle the signal ends as any other process would.
func (p *Process) Signal(sig syscall.Signal) {
	if p.init && sig != syscall.SIGKILL {
		go p.signalInit(sig)
		return
	}
	p.kill(p.pid, sig)
}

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
