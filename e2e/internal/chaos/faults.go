package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

// Fault is a failure that can be injected.
type Fault struct {
	Name string
	// Inject returns a function that ends the fault, or nil if it is over at once.
	Inject func(*Injection) (undo func())

	// needs, unless nil, says at which points it can be injected, and disruptive at which it may
	// restart the VM or drop its connections.
	needs, disruptive func(injectionPoint) bool
}

// among returns the points at which the fault can be injected.
func (f Fault) among(points []injectionPoint) []injectionPoint {
	return slices.DeleteFunc(slices.Clone(points), func(m injectionPoint) bool { return f.needs != nil && !f.needs(m) })
}

func always(injectionPoint) bool { return true }

// Injection is the context in which a fault is injected.
type Injection struct {
	*run
	step
	// command ends the operation's command.
	command context.CancelFunc
	// release lets a runner that is held at a failpoint go on.
	release func()
}

// runTo lets the operation go on until a later failpoint.
func (s *Injection) runTo(failpoint string) {
	release := s.release
	var held func() error
	held, s.release = s.arm(failpoint)
	release()
	s.await("the failpoint "+failpoint, held)
}

// Runners returns the PIDs of the VM's runners, the source first.
func (s *Injection) Runners() []int { return s.processes(runnerName) }

// Reconnect is for a VM that has a new address. Nothing would ever reset the client's connection to the old one.
func (s *Injection) Reconnect() {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.client.hangUp()
}

// Miss keeps a fault that had no target from being counted.
func (s *Injection) Miss() { s.missed = true }

// KillAndStop returns two faults for some program. If it runs more than once, they affect every copy.
func KillAndStop(name, program string) []Fault {
	return killAndStop(name, func(s *Injection) []int { return s.processes(program) }, nil, nil)
}

// Disruptive marks a fault that may restart the VM, or drop its connections, at any point.
func Disruptive(f Fault) Fault {
	f.disruptive = always
	return f
}

// WithTarget restricts a fault to the points at which there are two runners.
func WithTarget(f Fault) Fault {
	f.needs = func(m injectionPoint) bool { return m.target }
	return f
}

// AtEachPhase returns a copy of a fault for each point at which there are two runners.
func AtEachPhase(f Fault) (all []Fault) {
	for _, at := range injectionPoints {
		f.needs = func(m injectionPoint) bool { return m == at }
		if at.target {
			all = append(all, f)
		}
	}
	return all
}

func signal(pids []int, sig syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, sig) // It may have ended by itself.
	}
}

func (s *Injection) kill(pids []int) {
	signal(pids, syscall.SIGKILL)
	s.await("the killed processes to exit", func() error { return gone(pids) })
}

func killAndStop(name string, find func(*Injection) []int, needs, disruptive func(injectionPoint) bool) []Fault {
	return []Fault{
		{Name: "kill " + name, needs: needs, disruptive: disruptive, Inject: func(s *Injection) func() {
			s.kill(s.found(find(s)))
			return nil
		}},
		{Name: "stop " + name, needs: needs, Inject: func(s *Injection) func() {
			pids := s.found(find(s))
			signal(pids, syscall.SIGSTOP)
			return func() { signal(pids, syscall.SIGCONT) }
		}},
	}
}

// found keeps a fault that had no target from being counted.
func (s *Injection) found(pids []int) []int {
	s.missed = s.missed || len(pids) == 0
	return pids
}

// faults returns those of the environment that the flags select, and that can be injected at one of the points.
func (w Environment) faults(points []injectionPoint) ([]Fault, error) {
	all := append(commonFaults(), w.Faults...)
	if w.Storage != "" {
		all = append(all, Fault{Name: "full disk", Inject: fillDisk})
	}
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(f Fault) bool { return !wanted.MatchString(f.Name) || len(f.among(points)) == 0 })
	if len(all) == 0 {
		return nil, fmt.Errorf("no fault here matches %q in an operation that matches %q", *only, *onlyOperations)
	}
	return all, nil
}

// commonFaults apply to every environment.
func commonFaults() []Fault {
	// The processes that were there before the operation are the source's, and so are those that wake or restore.
	side := func(program string, source bool) func(*Injection) []int {
		return func(s *Injection) []int {
			return slices.DeleteFunc(s.processes(program), func(pid int) bool {
				return (s.operation == suspend || s.operation == restore || slices.Contains(s.before, pid)) != source
			})
		}
	}
	committed := func(m injectionPoint) bool { return m.committed }
	return slices.Concat(
		killAndStop("the source runner", side(runnerName, true), nil, func(m injectionPoint) bool {
			return m.failpoint != "target-committed"
		}),
		killAndStop("the source QEMU", side(qemuName, true), func(m injectionPoint) bool { return m.sourceQEMU }, always),
		killAndStop("the target runner", side(runnerName, false), func(m injectionPoint) bool { return m.target }, committed),
		killAndStop("the target QEMU", side(qemuName, false), func(m injectionPoint) bool { return m.targetQEMU }, committed),
		[]Fault{
			{
				Name: "guest panic", needs: func(m injectionPoint) bool { return m.guestRuns },
				disruptive: always, Inject: panicGuest,
			},
			{Name: "kill the command", Inject: func(s *Injection) func() { s.command(); return nil }},
			{Name: "concurrent commands", Inject: runConcurrentCommands},
		})
}

func panicGuest(s *Injection) func() {
	qemus := s.processes(qemuName)
	// It gets no answer.
	_, _ = s.bellows(s.ctx, "exec", VM, "-u", "root", "--", "sh", "-c", "echo c >/proc/sysrq-trigger")
	s.await("the guest to be gone", func() error { return gone(qemus[:1]) })
	return nil
}

// fillDisk fills the storage below the volume, which is a sparse file, and has Postgres write more.
func fillDisk(s *Injection) func() {
	ballast := filepath.Join(s.Storage, "ballast")
	f := vmtest.Must(os.Create(ballast))(s.t)
	defer f.Close()
	var err error
	for block := make([]byte, 1<<20); err == nil; {
		_, err = f.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		s.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(s.ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		_, _ = s.bellows(ctx, "exec", VM, "--", "psql", "-c",
			"drop table if exists bulk; create table bulk as select generate_series(1, 20000)", "-c", "checkpoint")
	})
	return func() {
		// Or the fault might be over before the guest has written anything.
		defer time.AfterFunc(5*time.Second, cancel).Stop()
		writer.Wait()
		cancel()
		_ = os.Remove(ballast)
	}
}

func runConcurrentCommands(s *Injection) func() {
	var commands sync.WaitGroup
	for _, args := range [][]string{
		{"migrate", VM}, {"migrate", VM}, {"suspend", VM}, {"resume", VM}, {"exec", VM, "--", "true"},
		{"scale", VM, "--memory", (slot * maxSlots).String()}, {"scale", VM, "--memory", s.memory.String()},
	} {
		commands.Go(func() { _ = s.mustEnd(s.ctx, args...) })
	}
	if s.Snapshots {
		commands.Go(func() { _, _ = s.takeSnapshot(s.ctx, false) })
	}
	return commands.Wait
}
