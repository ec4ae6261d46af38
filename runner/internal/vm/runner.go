// Package vm is a runner's life: one VM, from boot or arrival to its end or departure.
//
// Each state is a function that does its work, waits for what can end it, and returns the
// next. One goroutine runs them, so one thing at a time happens to the VM.
package vm

import (
	"context"
	"errors"
	"io"
	"os"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/cpulimit"
	"github.com/bellows-vm/bellows/internal/kernel"
	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/autoscale"
	"github.com/bellows-vm/bellows/runner/internal/disk"
	"github.com/bellows-vm/bellows/runner/internal/gauge"
	"github.com/bellows-vm/bellows/runner/internal/guest"
	"github.com/bellows-vm/bellows/runner/internal/meter"
	"github.com/bellows-vm/bellows/runner/internal/metrics"
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
	"github.com/bellows-vm/bellows/runner/internal/resize"
)

// Options are what a runner gets from its host, as opposed to its driver.
type Options struct {
	// Dir is the runner's own directory.
	Dir string
	// Base is the VM image.
	Base string
	// AwaitBase, if set, returns once Base is there.
	AwaitBase func(context.Context) error
	// ReceiveOnly keeps a runner that was started as a migration's target from ever booting
	// a second copy of the VM.
	ReceiveOnly bool
	// ShareUserfaultfd says that /dev is a container's own, so that the runner may open the
	// device to QEMU when a source asks for post-copy.
	ShareUserfaultfd bool
	// KernelDir is a kernel bundle.
	KernelDir string
	// AwaitKernel, if set, returns the path of a kernel to boot in its place.
	AwaitKernel func(context.Context) (string, error)
	// Agent and QEMU are programs.
	Agent, QEMU string
	// FinalFile receives the last Observed.
	FinalFile string
	// Output receives the workload's output.
	Output io.Writer
	Log    *zap.Logger
}

// Runner runs one VM.
type Runner struct {
	Observed watch.Value[runnerapi.Observed]
	// Machine is set before the phase leaves Waiting.
	Machine watch.Value[runnerapi.Machine]
	// Agent is usable once the phase is Running.
	Agent *guest.Agent
	// Events is for Prometheus.
	Events *metrics.Events

	opts    Options
	log     *zap.Logger
	disk    disk.Root
	desired watch.Value[desire]
	// process is what others may see of qemu.
	process watch.Value[*qemu.Process]
	// scaler is nil unless the VM scales itself.
	scaler watch.Value[*autoscale.Scaler]
	caches watch.Value[caches]
	// ceiling is nil until this runner has one for the guest, which keeps the one that it has.
	ceiling watch.Value[*units.Bytes]
	upkeep  upkeep
	visits  watch.Value[visits]
	meter   meter.Meter
	gauge   watch.Value[gauge.Gauge]
	sample  watch.Value[sample]

	limiter limiter

	// These belong to the goroutine that runs the states.
	machine runnerapi.Machine
	kernel  kernel.Bundle
	net     *network.Network
	// life ends with the present QEMU, or with the next if there is none.
	life    context.Context
	endLife context.CancelCauseFunc
	qemu    *qemu.Process
	resizer *resize.Resizer
	// started is whether the workload has ever run, here or under an earlier runner.
	started bool
	// justBooted or arrivedWith is what a scaler starts from, if it starts when the VM runs.
	justBooted  bool
	arrivedWith *autoscale.Saved
}

type desire struct {
	runnerapi.Desired
	given bool
	// unadmitted is set while Desired is cut down to it.
	unadmitted *unadmitted
}

// state returns the next state, or nil when the runner is done. Its context ends with QEMU.
type state func(ctx context.Context) state

// New returns a runner that waits to be told what to run.
func New(opts Options) *Runner {
	r := &Runner{
		opts: opts, log: opts.Log, disk: disk.Root{Base: opts.Base, Dir: opts.Dir}, Agent: guest.New(opts.Output, opts.Log),
		Events: metrics.NewEvents(),
	}
	r.Observed.Set(runnerapi.Observed{Phase: runnerapi.Waiting, Sleep: &runnerapi.Sleep{}})
	r.meter.Report = r.reportRecords
	return r
}

// Desire replaces the desired state.
func (r *Runner) Desire(d runnerapi.Desired) error {
	if m := d.Machine; m.MemoryStep <= 0 || m.Min.Memory <= 0 || m.Min.CPU <= 0 || m.Max.Memory < m.Min.Memory ||
		m.Max.CPU < m.Min.CPU {
		return errors.New("the machine's bounds are missing or out of order")
	}
	if s := d.Autoscaling; s != nil {
		if err := s.Check(); err != nil {
			return err
		}
		for _, size := range []runnerapi.Size{{CPU: s.CPU.Min, Memory: s.Memory.Min},
			{CPU: s.CPU.Max, Memory: s.Memory.Max}} {
			if resize.Clamp(size, d.Machine) != size || s.Memory.Step%d.Machine.MemoryStep != 0 {
				return errors.New("the bounds of autoscaling are not sizes that the machine can have")
			}
		}
	}
	r.meter.Acknowledge(d.Receipt)
	r.desired.Update(func(now *desire) {
		d.Stop = d.Stop || now.Stop
		now.Desired, now.given = d, true
		now.keepToReservation()
	})
	return nil
}

// Stop shuts the VM down, as if the driver had asked.
func (r *Runner) Stop() { r.desired.Update(func(d *desire) { d.Stop = true }) }

// QEMU waits for QEMU to be started.
func (r *Runner) QEMU(ctx context.Context) (*qemu.Process, error) {
	return r.process.WaitFor(ctx, func(p *qemu.Process) bool { return p != nil })
}

// Run returns when the VM has ended, or when it has moved and the runner is stopped.
func (r *Runner) Run() {
	r.beginLife()
	for next := r.waiting; next != nil; {
		next = next(r.life)
	}
	r.endLife(nil)
}

// beginLife ends all that ran beside the last QEMU.
func (r *Runner) beginLife() {
	if r.endLife != nil {
		r.endLife(errQEMUEnded)
	}
	r.life, r.endLife = context.WithCancelCause(context.Background())
}

var (
	errQEMUEnded = errors.New("QEMU ended")
	errStopped   = errors.New("the VM is being stopped")
)

func (r *Runner) waiting(ctx context.Context) state {
	d, _ := r.desired.WaitFor(ctx, func(d desire) bool { return d.given || d.Stop })
	r.machine, r.log = d.Machine, r.log.With(zap.String("vm", d.Machine.Name))
	r.Agent.Log = r.log
	r.Machine.Set(d.Machine)
	if d.Incoming == nil && r.opts.ReceiveOnly && !d.Stop {
		return r.ended(runnerapi.Result{Reason: runnerapi.ReasonMigrationFailed, Message: "the VM never arrived"})
	}
	switch err := r.prepare(ctx, d.Incoming == nil); {
	case r.desired.Get().Stop:
		return r.ended(stoppedEarly)
	case err != nil && d.Incoming != nil:
		return r.ended(runnerapi.Result{Reason: runnerapi.ReasonMigrationFailed, Message: err.Error()})
	case err != nil:
		return r.ended(startFailure(err))
	case d.Incoming != nil:
		return r.receiving
	case r.store().Exists():
		return r.finding
	default:
		// A runner that was killed on its way into or out of sleep has left the guest's memory.
		r.discardSaved()
		return r.booting
	}
}

// until returns a context that also ends once interrupt gives a reason for a desired state.
func (r *Runner) until(parent context.Context, interrupt func(desire) error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	check := func(d desire) bool {
		err := interrupt(d)
		if err != nil {
			cancel(err)
		}
		return err != nil
	}
	if !check(r.desired.Get()) {
		go r.desired.WaitFor(ctx, check) //nolint:errcheck // It ends with ctx.
	}
	return ctx, func() { cancel(nil) }
}

func onStop(d desire) error {
	if d.Stop {
		return errStopped
	}
	return nil
}

func (r *Runner) setPhase(phase runnerapi.Phase) {
	r.Observed.Update(func(o *runnerapi.Observed) { o.Phase = phase })
}

func (r *Runner) reportMigration(m runnerapi.Migration) {
	r.Observed.Update(func(o *runnerapi.Observed) { o.Migration = &m })
}

// ended is the last state of a VM that did not move.
func (r *Runner) ended(result runnerapi.Result) state {
	return func(context.Context) state {
		r.meter.End()
		if result.Reason == runnerapi.ReasonOOMKilled {
			r.endedByKill()
		}
		r.release()
		// A VM that sleeps here outlasts a runner that cannot start.
		if result.Reason != runnerapi.ReasonStartFailed || !r.store().Exists() {
			r.discardFiles()
		}
		result.Started, result.Message = r.started, clip(result.Message)
		r.log.Info("the VM has ended", zap.String("reason", result.Reason), zap.String("message", result.Message))
		r.conclude(func(o *runnerapi.Observed) { o.Phase, o.Result, o.Workload.Running = runnerapi.Ended, &result, false })
		return nil
	}
}

// release ends QEMU, if it still runs, and gives back what it had of the host.
func (r *Runner) release() {
	if r.qemu != nil {
		r.qemu.Quit()
	}
	r.net.Close()
	err := cpulimit.Release(r.opts.Dir)
	if err != nil {
		r.log.Warn("a cgroup is left behind", zap.Error(err))
	}
}

// discardFiles removes those that last for one boot.
func (r *Runner) discardFiles() {
	r.disk.Discard()
	r.drives().Discard()
	r.discardSaved()
}

// conclude reports a last state, and writes it down for a driver that is not listening.
func (r *Runner) conclude(change func(*runnerapi.Observed)) {
	r.Observed.Update(change)
	data, err := finalState(r.Observed.Get())
	if err == nil {
		err = os.WriteFile(r.opts.FinalFile, data, 0o600)
	}
	if err != nil {
		r.log.Warn("cannot write down how the VM ended", zap.Error(err))
	}
}
