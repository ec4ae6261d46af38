package chaos

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

// Fault is something that goes wrong.
type Fault struct {
	Name string
	// Strike returns what ends the fault, or nil if it is over at once.
	Strike func(*Scene) (heal func())

	// needs, unless nil, says at which moments it can strike, and costly at which it may
	// restart the VM or drop its connections.
	needs, costly func(moment) bool
}

func always(moment) bool { return true }

// Scene is what a fault finds.
type Scene struct {
	*run
	step
	// command ends the operation's command.
	command context.CancelFunc
}

// Runners returns the VM's, the source first.
func (s *Scene) Runners() []int { return s.processes(runnerName) }

// Miss keeps a fault that has struck nothing from being counted.
func (s *Scene) Miss() { s.missed = true }

// KillAndStop returns two faults for some program. If it runs more than once, they strike every copy.
func KillAndStop(name, program string) []Fault {
	return killAndStop(name, func(s *Scene) []int { return s.processes(program) }, nil, nil)
}

// Costly marks a fault that may restart the VM, or drop its connections, whenever it strikes.
func Costly(f Fault) Fault {
	f.costly = always
	return f
}

// AtEachPhase returns a copy of a fault for each moment at which there are two runners.
func AtEachPhase(f Fault) (all []Fault) {
	for _, at := range moments {
		f.needs = func(m moment) bool { return m == at }
		if at.target {
			all = append(all, f)
		}
	}
	return all
}

func killAndStop(name string, find func(*Scene) []int, needs, costly func(moment) bool) []Fault {
	signal := func(pids []int, sig syscall.Signal) {
		for _, pid := range pids {
			_ = syscall.Kill(pid, sig) // It may have ended by itself.
		}
	}
	return []Fault{
		{Name: "kill " + name, needs: needs, costly: costly, Strike: func(s *Scene) func() {
			pids := s.found(find(s))
			signal(pids, syscall.SIGKILL)
			s.await("the killed to go", func() error { return gone(pids) })
			return nil
		}},
		{Name: "stop " + name, needs: needs, Strike: func(s *Scene) func() {
			pids := s.found(find(s))
			signal(pids, syscall.SIGSTOP)
			return func() { signal(pids, syscall.SIGCONT) }
		}},
	}
}

// found keeps a fault that has struck nothing from being counted.
func (s *Scene) found(pids []int) []int {
	s.missed = s.missed || len(pids) == 0
	return pids
}

// commonFaults can strike in any world.
func commonFaults() []Fault {
	// The processes that were there before the operation are the source's, and so is a QEMU that wakes.
	side := func(program string, source bool) func(*Scene) []int {
		return func(s *Scene) []int {
			return slices.DeleteFunc(s.processes(program), func(pid int) bool {
				return (s.operation == sleep || slices.Contains(s.before, pid)) != source
			})
		}
	}
	committed := func(m moment) bool { return m.committed }
	return slices.Concat(
		killAndStop("the source runner", side(runnerName, true), nil, func(m moment) bool {
			return m.failpoint != "target-committed"
		}),
		killAndStop("the source QEMU", side(qemuName, true), func(m moment) bool { return m.sourceQEMU }, always),
		killAndStop("the target runner", side(runnerName, false), func(m moment) bool { return m.target }, committed),
		killAndStop("the target QEMU", side(qemuName, false), func(m moment) bool { return m.targetQEMU }, committed),
		[]Fault{
			{Name: "guest panic", needs: func(m moment) bool { return m.guestRuns }, costly: always, Strike: panicGuest},
			{Name: "full disk", Strike: fillDisk},
			{Name: "kill the command", Strike: func(s *Scene) func() { s.command(); return nil }},
			{Name: "concurrent commands", Strike: crowd},
		})
}

func panicGuest(s *Scene) func() {
	qemus := s.processes(qemuName)
	// It gets no answer.
	_, _ = s.bellows(s.ctx, "exec", VM, "-u", "root", "--", "sh", "-c", "echo c >/proc/sysrq-trigger")
	s.await("the guest to be gone", func() error { return gone(qemus[:1]) })
	return nil
}

// fillDisk fills the storage below the volume, which is a sparse file, and has Postgres write more.
func fillDisk(s *Scene) func() {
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

func crowd(s *Scene) func() {
	var commands sync.WaitGroup
	for _, args := range [][]string{
		{"migrate", VM}, {"migrate", VM}, {"suspend", VM}, {"resume", VM}, {"exec", VM, "--", "true"},
		{"scale", VM, "--memory", (slot * mostSlots).String()}, {"scale", VM, "--memory", s.memory.String()},
	} {
		commands.Go(func() { _ = s.mustEnd(s.ctx, args...) })
	}
	return commands.Wait
}
