package vm

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/saved"
)

// slumber is one sleep.
type slumber struct {
	vm      migrate.Offer
	doorman *network.Doorman
	// visits is how many had begun before it.
	visits int
	// waking is why the VM wants to wake, which it never takes back.
	waking string
	// disks, unless nil, are as another runner left them, and must still be so.
	disks []saved.Stamp
}

// sleeping has no QEMU.
func (r *Runner) sleeping(s *slumber) state {
	return func(ctx context.Context) state {
		if err := s.doorman.StandIn(); err != nil {
			s.waking = "nothing could wake it: " + err.Error()
		}
		r.Observed.Update(func(o *runnerapi.Observed) {
			a := s.vm.Asleep
			// It was ready when it began to fall asleep, and must stay so for a Service to wake it.
			o.Phase, o.Runtime, o.Workload, o.Unready = runnerapi.Sleeping, new(s.vm.Runtime), s.vm.Workload, nil
			o.Resources = runnerapi.Resources{Requested: a.WakeSize, Revision: s.vm.Resources.Revision}
			o.Sleep = &runnerapi.Sleep{Request: s.vm.SleepRequest, Number: o.Sleep.Number + 1, Since: a.Since, WakeSize: a.WakeSize, Saved: a.Memory.Size, Waking: s.waking}
		})
		defer time.AfterFunc(time.Second, debug.FreeOSMemory).Stop()
		for {
			d, desireChanged := r.desired.Peek()
			bell, rang := s.doorman.Bell.Peek()
			v, visited := r.visits.Peek()
			r.heed(s, d, bell, v)
			switch {
			case r.mayWake(s, d):
				return r.waking(s)
			case d.Stop:
				s.doorman.Close()
				return r.ended(runnerapi.Result{Reason: runnerapi.ReasonStopped, Message: "the VM was asleep, with its disks written out, and was powered off"})
			case r.asked(d):
				if next := r.sendAsleep(ctx, s, *d.Outgoing); next != nil {
					return next
				}
				continue
			}
			select {
			case <-desireChanged:
			case <-rang:
			case <-visited:
			}
		}
	}
}

// heed notes, and reports, what has been asked of a sleeping VM.
func (r *Runner) heed(s *slumber, d desire, bell string, v visits) {
	requested := d.Sleep.Request != "" && d.Sleep.Request != s.vm.SleepRequest
	switch s.waking = cmp.Or(s.waking, bell); {
	case s.waking != "":
	case v.begun != s.visits:
		s.waking = "someone wants a session in the guest"
	case requested && !d.Sleep.Suspend:
		s.waking = "it was asked to resume"
	case d.Stop && !d.Sleep.Gated:
		s.waking = "it is to be shut down"
	case requested:
		s.vm.SleepRequest = d.Sleep.Request
	}
	if was := r.Observed.Get().Sleep; was.Waking != s.waking || was.Request != s.vm.SleepRequest {
		r.reportSleep(func(o *runnerapi.Sleep) { o.Waking, o.Request = s.waking, s.vm.SleepRequest })
	}
}

func (r *Runner) mayWake(s *slumber, d desire) bool {
	return s.waking != "" && (!d.Sleep.Gated || d.Sleep.Admitted == r.Observed.Get().Sleep.Number)
}

// waking resumes the VM or, if its state is damaged, boots it from its disks.
func (r *Runner) waking(s *slumber) state {
	return func(ctx context.Context) state {
		began := time.Now()
		s.doorman.StepAside()
		if err := r.restore(ctx, s); err != nil {
			s.doorman.Close()
			return r.bootingInstead(err)
		}
		// The workload is frozen until the agent has set the clock.
		r.connectAgent(0)
		s.doorman.Admit()
		r.meter.Resume()
		if r.arrivedWith = s.vm.Scaling; !s.vm.Resources.Resizing {
			r.resizer.Adopt(ctx)
		}
		r.log.Info("the VM has woken", zap.String("because", s.waking), zap.Duration("took", time.Since(began)))
		connecting, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		_ = r.Agent.Connected(connecting)
		r.discardSaved()
		return r.running
	}
}

// restore returns nil when the guest runs. Otherwise it has not, and its disks are untouched.
func (r *Runner) restore(parent context.Context, s *slumber) error {
	ctx, cancel := context.WithTimeout(parent, saveTimeout)
	defer cancel()
	memory, err := r.store().OpenMemory()
	if err != nil {
		return err
	}
	defer memory.Close()
	var checks errgroup.Group
	checks.Go(r.store().Spend)
	checks.Go(func() error { return saved.CheckMemory(memory, s.vm.Asleep.Memory) })
	disks, err := r.openDisks(s.vm.Hardware)
	if err == nil {
		defer disks.Close()
		if now, _ := saved.Stamps(disks.writable()); s.disks != nil && !slices.Equal(now, s.disks) {
			err = errors.New("its disks have been written since")
		}
	}
	if err = cmp.Or(err, r.fits(s.vm.Hardware)); err == nil {
		err = r.startFor(ctx, s.vm, disks)
	}
	if err == nil {
		if err = r.qemu.Load(ctx, memory); errors.Is(err, qmp.ErrClosed) || errors.Is(err, errQEMUEnded) {
			err = cmp.Or(r.qemu.Failure(), err)
		}
	}
	if err := cmp.Or(checks.Wait(), err); err != nil {
		return err
	}
	failpoint.At("wake-loaded")
	return r.qemu.Continue(ctx)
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
		failure := &runnerapi.Problem{Reason: runnerapi.ReasonStateDamaged, Message: clip("the VM was booted from its disks, as its saved state could not be resumed: " + cause.Error())}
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

// finding takes over a VM that an earlier runner has left asleep in this folder.
func (r *Runner) finding(ctx context.Context) state {
	record, err := r.store().Read()
	if err != nil {
		return r.bootingInstead(err)
	}
	if err := r.setUpNetwork(ctx); err != nil {
		return r.ended(startFailure(err))
	}
	r.meter.Start(nil, time.Now())
	return r.takeOverAsleep(&slumber{vm: record.VM, disks: record.Disks}, nil)
}

func (r *Runner) takeOverAsleep(s *slumber, frames [][]byte) state {
	r.takeOver(s.vm, s.vm.LogOffset)
	r.meter.Pause()
	r.visits.Update(func(v *visits) { v.barred, s.visits = true, v.begun-v.open })
	var err error
	if s.doorman, err = r.net.Guard(); err != nil {
		return r.ended(startFailure(err))
	}
	s.doorman.Keep(frames)
	return r.sleeping(s)
}
