// Package workload runs the image's program with a container's semantics: its user, folder
// and environment, a stop signal and a grace period, and nothing left behind when it ends.
package workload

import (
	"cmp"
	"errors"
	"io"
	"log"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/process"
	"github.com/bellows-vm/bellows/internal/backoff"
	"github.com/bellows-vm/bellows/internal/latest"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

// drainTimeout bounds the wait for output from a process that has escaped its cgroup.
const drainTimeout = 5 * time.Second

// Workload is the VM's program, over all its restarts.
type Workload struct {
	config Config
	reaper *process.Reaper
	output io.Writer
	state  *latest.Value[guestapi.State]

	mu     sync.Mutex
	cgroup cgroup.Run
}

// New prepares a workload that writes to output and reports to state.
func New(config Config, reaper *process.Reaper, output io.Writer, state *latest.Value[guestapi.State]) (*Workload, error) {
	if err := errors.Join(cgroup.CreateWorkload(), os.MkdirAll(config.spec.Dir, 0o755)); err != nil {
		return nil, err
	}
	first, err := cgroup.NewRun(0)
	return &Workload{config: config, reaper: reaper, output: output, state: state, cgroup: first}, err
}

// Run is one run of the workload's program.
type Run struct {
	*process.Process
	began   time.Time
	drained chan struct{}
}

// Start runs the program for the first time.
func (w *Workload) Start() (*Run, error) {
	spec, err := w.config.spec.As(w.config.user)
	if err != nil {
		return nil, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	// One pipe keeps output and errors in order.
	logs, out, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer out.Close()
	p, err := w.Spawn(spec, process.Stdio{Files: [3]*os.File{null, out, out}})
	if err != nil {
		logs.Close()
		return nil, err
	}
	run := &Run{Process: p, began: time.Now(), drained: make(chan struct{})}
	go func() {
		defer close(run.drained)
		defer logs.Close()
		_, _ = io.Copy(w.output, logs)
	}()
	w.state.Update(func(s *guestapi.State) { s.Running = true })
	return run, nil
}

// Spec returns how a command runs beside the workload, as user or else as the workload's own.
func (w *Workload) Spec(argv, env []string, user string) (process.Spec, error) {
	spec := w.config.spec
	spec.Argv, spec.Env = argv, process.MergeEnv(spec.Env, env)
	return spec.As(cmp.Or(user, w.config.user))
}

// Env returns the workload's environment, as NAME=value pairs.
func (w *Workload) Env() []string { return w.config.spec.Env }

// Spawn starts a process that ends, at the latest, with the present run of the workload.
func (w *Workload) Spawn(spec process.Spec, stdio process.Stdio) (*process.Process, error) {
	// A program may open its output again as /dev/stdout, if that is its own.
	for _, f := range stdio.Files[1:] {
		if err := f.Chown(int(spec.User.Uid), -1); err != nil {
			return nil, err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reaper.Start(spec, stdio, w.cgroup.Dir)
}

// Supervise returns once the workload has ended for good: by itself if it is not to be
// restarted, or within the grace period that arrives on stop.
func (w *Workload) Supervise(run *Run, stop <-chan time.Duration) {
	var delay time.Duration
	for restarts := 1; ; restarts++ {
		var ran time.Duration
		if run != nil {
			stopped := w.await(run, stop)
			ran = time.Since(run.began)
			w.finish(run, restarts)
			if stopped || !w.config.restart {
				return
			}
		}
		delay = backoff.Next(delay, ran)
		select {
		case <-stop:
			return
		case <-time.After(delay):
		}
		w.state.Update(func(s *guestapi.State) { s.Restarts = restarts })
		var err error
		if run, err = w.Start(); err != nil {
			w.state.Update(func(s *guestapi.State) { s.LastExit = &guestapi.Exit{Code: 127, Message: err.Error()} })
		}
	}
}

func (w *Workload) await(run *Run, stop <-chan time.Duration) (stopped bool) {
	select {
	case <-run.Done():
		return false
	case grace := <-stop:
		run.Signal(w.config.stopSignal)
		defer time.AfterFunc(grace, func() { run.Signal(syscall.SIGKILL) }).Stop()
		<-run.Done()
		return true
	}
}

// finish clears away what a run has left, and reports how it ended.
func (w *Workload) finish(run *Run, next int) {
	exit := run.Wait()
	w.mu.Lock()
	exit.OOMKilled = exit.Code == 128+int(syscall.SIGKILL) && w.cgroup.SawOOMKill()
	destroyErr := w.cgroup.Destroy()
	var err error
	w.cgroup, err = cgroup.NewRun(next)
	w.mu.Unlock()
	if err := errors.Join(destroyErr, err); err != nil {
		log.Printf("replace the workload's cgroup: %v", err)
	}
	select {
	case <-run.drained:
	case <-time.After(drainTimeout):
	}
	w.state.Update(func(s *guestapi.State) { s.Running, s.LastExit = false, &exit })
}
