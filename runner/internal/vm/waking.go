package vm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/disk"
	"github.com/bellows-vm/bellows/runner/internal/saved"
)

// waking resumes the VM or, if its state is proven damaged, boots it from its disks. After any
// other failure it sleeps on.
func (r *Runner) waking(s *slumber) state {
	return func(ctx context.Context) state {
		began := time.Now()
		s.doorman.StepAside()
		err := r.restore(ctx, s)
		if saved.IsDamage(err) {
			s.doorman.Close()
			r.limitUnlessAdmitted(s)
			return r.bootingInstead(err)
		} else if err != nil {
			return r.sleepingOn(s, err)
		}
		// The workload is frozen until the agent has set the clock.
		r.connectAgent(0)
		s.doorman.Admit()
		r.meter.Resume()
		if s.patience != 0 {
			r.reportSleep(func(o *runnerapi.Sleep) { o.Failure = nil })
		}
		r.arrivedWith = s.vm.Scaling
		small := r.limitUnlessAdmitted(s)
		if small {
			r.startSmall(s)
		} else if !s.vm.Resources.Resizing {
			r.resizer.Adopt(ctx)
		}
		r.Events.Woke(time.Since(began))
		r.sample.Set(sample{})
		r.log.Info("the VM has woken", zap.String("because", s.waking), zap.Duration("took", time.Since(began)))
		connecting, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		_ = r.Agent.Connected(connecting)
		r.discardSaved()
		failpoint.At("woken")
		return r.running
	}
}

// restore returns nil when the guest runs. Otherwise it has not run, or the error is a saved.Damage.
func (r *Runner) restore(parent context.Context, s *slumber) error {
	ctx, cancel := context.WithTimeout(parent, saveTimeout)
	defer cancel()
	memory, err := r.openMemory(s)
	if err != nil {
		return err
	}
	defer memory.Close()
	disks, err := r.openDisks(s.vm.Hardware)
	if errors.Is(err, disk.ErrScratchGone) {
		return saved.Damage(err.Error())
	} else if err != nil {
		return err
	}
	defer disks.Close()
	err = cmp.Or(s.checkDisks(disks), r.fits(s.vm.Hardware))
	if err != nil {
		return err
	}
	err = r.startFor(ctx, s.vm, disks)
	if err == nil {
		err = r.qemu.Load(ctx, memory)
	}
	err = cmp.Or(memory.Check(), err)
	if err == nil {
		err = r.store().Spend()
	}
	if err != nil {
		return err
	}
	failpoint.At("wake-loaded")
	err = r.qemu.Continue(ctx)
	if _, refused := errors.AsType[*qmp.Error](err); err != nil && !refused {
		return saved.Damage("the guest may have run on from it: " + err.Error())
	}
	return err
}

// bootingInstead gives up a saved state.
func (r *Runner) bootingInstead(cause error) state {
	r.log.Warn("the saved state cannot be resumed, so the VM boots from its disks", zap.Error(cause))
	if r.qemu != nil {
		r.qemu.Close()
	}
	r.beginLife()
	r.Agent.Logs.StartAt(0)
	r.Agent.State.Set(guestapi.State{})
	r.Observed.Update(func(o *runnerapi.Observed) {
		failure := &runnerapi.Problem{
			Reason:  runnerapi.ReasonStateDamaged,
			Message: clip("the VM was booted from its disks, as its saved state could not be resumed: " + cause.Error()),
		}
		o.Phase, o.Workload = runnerapi.Booting, guestapi.State{}
		o.Sleep = &runnerapi.Sleep{Request: r.desired.Get().Sleep.Request, Number: o.Sleep.Number, Failure: failure}
	})
	return func(ctx context.Context) state {
		ctx, cancel := r.until(ctx, onStop)
		defer cancel()
		err := r.store().Discard()
		if err == nil {
			r.kernel, err = r.findKernel(ctx)
		}
		if err != nil {
			return r.ended(startFailure(err))
		}
		return r.booting
	}
}

// sleepingOn follows a failure to wake that says nothing against the saved state.
func (r *Runner) sleepingOn(s *slumber, cause error) state {
	const leastPatience, mostPatience = 250 * time.Millisecond, 10 * time.Second
	if r.qemu != nil {
		r.qemu.Close()
	}
	r.beginLife()
	r.Observed.Update(s.observe)
	r.meter.Pause()
	err := errors.Join(r.seal(s), s.doorman.StandIn())
	if err != nil {
		r.log.Warn("the saved state is lost if the runner exits", zap.Error(err))
	}
	r.reportSleepFailure(runnerapi.ReasonNotWoken,
		"the VM cannot wake yet, and keeps its saved state unless it is stopped: "+cause.Error())
	s.patience = min(max(2*s.patience, leastPatience), mostPatience)
	s.retryAt = time.Now().Add(s.patience)
	return func(ctx context.Context) state { return r.slumbering(ctx, s) }
}

// checkDisks fails unless they are what the saved memory has a cache of.
func (s *slumber) checkDisks(d disks) error {
	now, err := saved.Stamps(d.writable())
	if err == nil && s.disks != nil && !slices.Equal(now, s.disks) {
		return saved.Damage("its disks have been written since")
	}
	return err
}
