// Package agent is the life of PID 1: it prepares the guest, and then does what the runner
// asks. All state is kept here, so that a new runner can take over at any moment.
package agent

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/hotplug"
	"github.com/bellows-vm/bellows/guest-agent/internal/logring"
	"github.com/bellows-vm/bellows/guest-agent/internal/mounts"
	"github.com/bellows-vm/bellows/guest-agent/internal/postgres"
	"github.com/bellows-vm/bellows/guest-agent/internal/process"
	"github.com/bellows-vm/bellows/guest-agent/internal/signals"
	"github.com/bellows-vm/bellows/guest-agent/internal/system"
	"github.com/bellows-vm/bellows/guest-agent/internal/throttle"
	"github.com/bellows-vm/bellows/guest-agent/internal/workload"
	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/guestapi"
)

type agent struct {
	reaper    *process.Reaper
	resources *hotplug.Resources
	throttle  *throttle.Throttle
	steal     *signals.Steal
	logs      *logring.Ring
	state     watch.Value[guestapi.State]
	// These three are set once the guest has booted.
	mounts   atomic.Pointer[mounts.Set]
	workload atomic.Pointer[workload.Workload]
	tuner    atomic.Pointer[postgres.Tuner]
	stop     chan time.Duration
	// hangUps has a context.CancelFunc for each command that runs, by its ID.
	hangUps sync.Map
	// streams numbers the requests in the order of their sending, which goroutines do not keep.
	streams atomic.Uint64
	freezer freezer

	booting, starting once
}

// once makes a request safe to repeat: later callers get the first one's result.
type once struct {
	sync.Once
	err error
}

func (o *once) do(f func() error) error {
	o.Do(func() { o.err = f() })
	return o.err
}

// Run returns only if the guest cannot go on.
func Run() error {
	// The agent's work is small, and its threads should not multiply with the vCPUs.
	runtime.GOMAXPROCS(2)
	// These would end a Go program, and with it the guest. They are caught and not
	// ignored, because children inherit what is ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
		syscall.SIGABRT, syscall.SIGPIPE)
	if err := system.Prepare(); err != nil {
		return err
	}
	port, err := system.OpenPort()
	if err != nil {
		return err
	}
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return err
	}
	a := &agent{
		reaper: process.NewReaper(), resources: hotplug.New(), steal: signals.NewSteal(string(cmdline)),
		logs: logring.New(), stop: make(chan time.Duration, 1),
	}
	a.throttle = throttle.New(a.resources)
	link := guestapi.NewLink(port)
	for {
		session, err := link.Accept()
		if err != nil {
			return err
		}
		go a.serve(session)
	}
}

func (a *agent) boot(b *guestapi.Boot) error {
	return a.booting.do(func() error {
		image, err := system.MountRoot()
		if err != nil {
			return err
		}
		limits, err := system.RaiseLimits(a.resources.BootMemory(), b.MaxHotplugMemory)
		if err != nil {
			return err
		}
		if err := system.Configure(b); err != nil {
			return err
		}
		disks, err := mounts.Mount(b)
		if err != nil {
			return err
		}
		config, err := workload.Resolve(image, b)
		if err != nil {
			return err
		}
		w, err := workload.New(config, a.reaper, a.logs, &a.state)
		if err != nil {
			return err
		}
		// A user that does not exist is reported when the workload starts.
		spec, _ := w.Spec(nil, nil, "")
		if err := disks.HandTo(spec.User); err != nil {
			return err
		}
		a.mounts.Store(disks)
		if b.MaxHotplugMemory > 0 {
			err = a.throttle.Start(b.Ceiling)
			if err != nil {
				return err
			}
			go limits.Follow(a.resources.Plugged(context.Background()))
		}
		tuner := postgres.NewTuner(w.Env(), w.ProcDir)
		go tuner.Run(context.Background())
		a.tuner.Store(tuner)
		go a.matchQueues(b.Interfaces)
		a.workload.Store(w)
		return nil
	})
}

var errNotBooted = errors.New("the guest has not booted yet")

func (a *agent) start() error {
	w := a.workload.Load()
	if w == nil {
		return errNotBooted
	}
	return a.starting.do(func() error {
		run, err := w.Start()
		if err != nil {
			a.finish()
			return err
		}
		go offerConsole(w)
		// Any earlier, this would hold up the workload's start.
		go func() {
			if err := cgroup.ProtectAgent(); err != nil {
				log.Print(err)
			}
		}()
		go func() {
			w.Supervise(run, a.stop, func() error { return system.CheckDisks(append(a.mounts.Load().Writable(), "/")...) })
			a.finish()
		}()
		return nil
	})
}

func (a *agent) shutdown(grace time.Duration) {
	// What is left to do then must not wait for memory.
	time.AfterFunc(grace, func() { a.throttle.SetCeiling(0) })
	select {
	case a.stop <- grace:
	default:
	}
}

// finish leaves the guest so that its machine can be ended.
func (a *agent) finish() {
	a.workload.Store(nil)
	if err := system.Quiesce(a.mounts.Load().Writable()); err != nil {
		log.Print(err)
	}
	a.state.Update(func(s *guestapi.State) { s.Done, s.LogEnd = true, a.logs.End() })
}
