package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/internal/cpulimit"
	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/migrate"
	"github.com/bellows-vm/bellows/runner/internal/saved"
)

const (
	// shrinkTimeout bounds a step that only makes the saved state smaller.
	shrinkTimeout = 5 * time.Second
	freezeTimeout = time.Minute
	saveTimeout   = 30 * time.Minute
)

// doze shrinks the VM, saves it and ends its QEMU. If it cannot, the VM runs on.
func (r *Runner) doze(parent context.Context, w *idleWatch, wish runnerapi.SleepSpec) state {
	ctx, cancel := r.whileRunning(parent, func(desire) error { return nil })
	defer cancel()
	began, has, scaler := time.Now(), r.resizer.Now, r.scaler.Get()
	requested := wish.Suspend && wish.Request != r.Observed.Get().Sleep.Request
	s := &slumber{vm: migrate.Offer{Asleep: &migrate.Asleep{WakeSize: r.wakeSize(has)}}}
	s.vm.SleepRequest = wish.Request
	if scaler != nil {
		s.vm.Scaling = new(scaler.Hold())
		defer scaler.Release()
	}
	if has.PluggedMemory > r.machine.Min.Memory {
		shrinking, cancel := context.WithTimeout(ctx, shrinkTimeout)
		defer cancel()
		r.owe(s.vm.Asleep.WakeSize)
		r.shrinkCaches(shrinking, r.machine.Min.Memory)
		r.resizer.Steer(shrinking, runnerapi.Size{CPU: has.Requested.CPU, Memory: r.machine.Min.Memory})
	}

	r.visits.Update(func(v *visits) { v.barred, s.visits = true, v.begun })
	var err error
	s.doorman, err = r.net.Guard()
	if err == nil && !requested && w.wanted() {
		s.doorman.Close()
		return r.running
	}
	if err == nil {
		// The doorman hears every request from now on, and this finds those that came before.
		s.waking = r.whoWaits()
		r.upkeep.growing.Lock()
		defer r.upkeep.growing.Unlock()
		err = r.save(ctx, s)
		if err == nil {
			r.log.Info("the VM sleeps", zap.Stringer("saved", s.vm.Asleep.Memory.Size), zap.Duration("took", time.Since(began)))
			return r.sleeping(s)
		}
		defer s.doorman.Admit()
	}
	if ctx.Err() == nil {
		r.cannotSleep(err)
	}
	r.reportSleep(func(s *runnerapi.Sleep) { s.Request = wish.Request })
	return r.stayAwake(parent)
}

// whoWaits returns why a VM that is falling asleep must wake again at once, if it must.
func (r *Runner) whoWaits() string {
	inFlight, err := r.inFlight()
	switch {
	case err != nil:
		return err.Error()
	case len(inFlight) > 0:
		return inFlight[0]
	default:
		return ""
	}
}

// save returns nil when QEMU has ended.
func (r *Runner) save(parent context.Context, s *slumber) (err error) {
	s.key, err = r.newKey()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(parent, freezeTimeout,
		fmt.Errorf("the guest did not write out its disks within %s", freezeTimeout))
	defer cancel()
	// The agent of a guest that an earlier release booted refuses. Then the workload runs on
	// for a moment after it wakes, before its clock is set.
	if reply, err := r.Agent.Call(ctx, guestapi.Request{Op: guestapi.OpFreeze}); err != nil && reply.Error == nil {
		return err
	}
	ctx, cancel = context.WithTimeoutCause(parent, saveTimeout, fmt.Errorf("saving took more than %s", saveTimeout))
	defer cancel()
	s.doorman.KeepDatagrams()
	s.vm.Asleep.Memory, err = r.saveMemory(ctx, s.key)
	if err != nil {
		return err
	}
	s.vm.Hardware, err = r.qemu.PresentHardware(ctx)
	if err != nil {
		return err
	}
	failpoint.At("sleep-saved")
	o := r.Observed.Get()
	s.vm.Runtime, s.vm.Resources, s.vm.Workload, s.vm.Asleep.Since = *o.Runtime, o.Resources, o.Workload, time.Now()
	r.qemu.Quit()
	r.beginLife()
	r.meter.Pause()
	r.dropScaler()
	s.vm.LogOffset = r.Agent.Logs.Offset()
	if err := errors.Join(cpulimit.Release(r.opts.Dir), r.stampAndSeal(s)); err != nil {
		// This runner has the record, and can wake the VM all the same.
		r.log.Warn("the VM's sleep may not outlast its runner", zap.Error(err))
	}
	return nil
}

func (r *Runner) saveMemory(ctx context.Context, key *saved.Key) (sum migrate.Checksum, err error) {
	ours, theirs, err := sockets.UnixPair()
	if err != nil {
		return sum, err
	}
	defer ours.Close()
	saving := make(chan error, 1)
	go func() {
		err := r.qemu.Save(ctx, theirs)
		saving <- err
		if err != nil {
			ours.Close()
		}
	}()
	sum, err = r.store().WriteMemory(ours, key)
	ours.Close()
	if errors.Is(err, net.ErrClosed) {
		err = nil
	}
	return sum, cmp.Or(err, <-saving)
}

func (r *Runner) store() saved.Store { return saved.Store(r.opts.Dir) }

func (r *Runner) discardSaved() {
	if err := r.store().Discard(); err != nil {
		r.log.Warn("the saved memory is left behind", zap.Error(err))
	}
}

// stampAndSeal is seal for a VM whose disks have just come to rest.
func (r *Runner) stampAndSeal(s *slumber) error {
	disks, err := r.openDisks(s.vm.Hardware)
	if err != nil {
		return err
	}
	defer disks.Close()
	s.disks, err = saved.Stamps(disks.writable())
	if err != nil {
		return err
	}
	return r.seal(s)
}

// seal writes the VM's record.
func (r *Runner) seal(s *slumber) error {
	vm := s.vm
	vm.Meter, vm.Use = nil, nil
	return r.store().Seal(saved.Record{VM: vm, Disks: s.disks, Key: s.key})
}

// stayAwake follows an attempt to sleep that failed.
func (r *Runner) stayAwake(parent context.Context) state {
	ctx, cancel := r.unlessStoppedFor(parent, shutdownMargin)
	defer cancel()
	r.discardSaved()
	if err := r.qemu.Unsave(ctx); err != nil {
		r.qemu.Kill()
		return r.crashed
	}
	r.correctClock(parent)
	return r.running
}
