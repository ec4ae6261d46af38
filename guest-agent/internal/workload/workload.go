// Package workload runs the image's program with a container's semantics: process 1, its user,
// directory and environment, a stop signal and a grace period, and nothing left behind when it ends.
// Around it run the commands of the image's spec file.
package workload

import (
	"cmp"
	"errors"
	"io"
	"log"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/process"
	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/vmimage"
)

// Workload is the VM's program, over all its restarts.
type Workload struct {
	config Config
	reaper *process.Reaper
	output io.Writer
	state  *watch.Value[guestapi.State]

	commands []*command

	// probes is for the readiness probes of all runs.
	probes cgroup.Run

	mu sync.RWMutex
	// cgroup is the program's, and beside is for the commands that users run. An init
	// divides its own, and then no other process can be started there.
	cgroup, beside cgroup.Run
	// program is the present run's process 1, if it has one.
	program *process.Process
	// cgroups counts those made so far.
	cgroups int
}

// New prepares a workload that writes to output and reports to state.
func New(
	config Config, reaper *process.Reaper, output io.Writer, state *watch.Value[guestapi.State],
) (*Workload, error) {
	if err := errors.Join(cgroup.CreateWorkload(), os.MkdirAll(config.spec.Dir, 0o755)); err != nil {
		return nil, err
	}
	w := &Workload{config: config, reaper: reaper, output: output, state: state}
	for _, c := range config.commands {
		group, err := w.newCgroup()
		if err != nil {
			return nil, err
		}
		w.commands = append(w.commands, &command{Command: c, w: w, cgroup: group})
	}
	state.Update(func(s *guestapi.State) { s.Initializing = w.initializes() })
	var err error
	w.probes, err = cgroup.NewProbes()
	return w, errors.Join(err, w.renewCgroups())
}

func (w *Workload) renewCgroups() error {
	var errs [2]error
	w.cgroup, errs[0] = w.newCgroup()
	w.beside, errs[1] = w.newCgroup()
	return errors.Join(errs[:]...)
}

func (w *Workload) newCgroup() (cgroup.Run, error) {
	w.cgroups++
	return cgroup.NewRun(w.cgroups - 1)
}

func (w *Workload) initializes() bool {
	return slices.ContainsFunc(w.commands, func(c *command) bool {
		return c.Action == vmimage.SysInit || c.Action == vmimage.Wait
	})
}

// Start runs the program for the first time. If there is none, or commands come first that
// may take any time, it leaves that to Supervise and returns no run.
func (w *Workload) Start() (run *Run, err error) {
	if !w.initializes() && len(w.config.spec.Argv) > 0 {
		run, err = w.startProgram()
	}
	return run, err
}

func (w *Workload) startProgram() (*Run, error) {
	spec, err := w.config.spec.As(w.config.user)
	if err != nil {
		return nil, err
	}
	run, err := launch(w.output, func(stdio process.Stdio) (*process.Process, error) {
		return w.spawnProgram(spec, stdio)
	})
	if err == nil {
		w.state.Update(func(s *guestapi.State) { s.Running, s.Initializing = true, false })
	}
	return run, err
}

// Spec returns how a command runs beside the workload, as user or else as the workload's own.
func (w *Workload) Spec(argv, env []string, user string) (process.Spec, error) {
	spec := w.config.spec
	spec.Argv, spec.Env = argv, process.MergeEnv(spec.Env, env)
	return spec.As(cmp.Or(user, w.config.user))
}

// Env returns the workload's environment, as NAME=value pairs.
func (w *Workload) Env() []string { return w.config.spec.Env }

// finish clears away what a run has left, and reports how it ended.
func (w *Workload) finish(run *Run) {
	exit := run.Wait()
	w.mu.Lock()
	w.program = nil
	w.probes.KillEach()
	exit.OOMKilled = exit.Code == 128+int(syscall.SIGKILL) && w.cgroup.SawOOMKill()
	destroyErr := errors.Join(w.cgroup.Destroy(), w.beside.Destroy())
	err := w.renewCgroups()
	w.mu.Unlock()
	if err := errors.Join(destroyErr, err); err != nil {
		log.Printf("replace the workload's cgroup: %v", err)
	}
	run.drain(drainTimeout)
	w.state.Update(func(s *guestapi.State) { s.Running, s.LastExit = false, &exit })
}
